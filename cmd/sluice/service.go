package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
)

func (a *app) service() *cobra.Command {
	return family(&cobra.Command{
		Use:   "service",
		Short: "Add, change and remove services while the host runs",
		Long: `Add, change and remove services while the host runs. They are kept across restarts and reach every host.
Services in the configuration file belong to the file: change them there.`,
		Example: "  sluice service add orders.yaml\n  sluice service rm orders",
	},
		a.putService("add", "Add a service", onlyAdd), a.putService("update", "Change a service", onlyChange), a.removeService(),
	)
}

// The preconditions that tell add from update.
var (
	onlyAdd    = map[string]string{"If-None-Match": "*"}
	onlyChange = map[string]string{"If-Match": "*"}
)

func (a *app) putService(verb, short string, precondition map[string]string) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " FILE",
		Short:   short,
		Long:    short + `. FILE, or - for standard input, holds one entry of "services" in JSON or YAML.`,
		Example: "  sluice service " + verb + " orders.yaml",
		Args:    takes(1, 1),
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			name, document, err := a.namedDocument(args[0], "serviceName")
			if err != nil {
				return err
			}
			return a.showService(ctx, c, request{method: http.MethodPut, path: servicePath(name), header: precondition, body: document})
		}),
	}
}

func (a *app) removeService() *cobra.Command {
	var unsubscribe bool
	cmd := &cobra.Command{
		Use:   "rm SERVICE",
		Short: "Remove a service",
		Long: "Remove a service. Its durable subscription goes on collecting messages, unless --unsubscribe ends it.\n" +
			"A service of the configuration file is removed there; to end its subscription, pause it and run this first.",
		Example:           "  sluice service rm prices --unsubscribe",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			query := url.Values{"unsubscribe": {strconv.FormatBool(unsubscribe)}}
			var answer json.RawMessage
			if err := c.call(ctx, request{method: http.MethodDelete, path: servicePath(args[0]), query: query}, &answer); err != nil {
				return err
			}
			if unsubscribe && c.call(ctx, request{path: servicePath(args[0])}, &struct{}{}) == nil {
				return a.result(answer, "unsubscribed %s; it stays paused until you take it out of the configuration file", args[0])
			}
			return a.result(answer, "removed %s", args[0])
		}),
	}
	cmd.Flags().BoolVar(&unsubscribe, "unsubscribe", false, "also end its subscription, and drop the backlog")
	return cmd
}

// confirm makes a call, and prints its answer as JSON or else the sentence.
func (a *app) confirm(ctx context.Context, c *client, r request, sentence string) error {
	var answer json.RawMessage
	if err := c.call(ctx, r, &answer); err != nil {
		return err
	}
	return a.result(answer, "%s", sentence)
}

// namedDocument reads a file and the name in it. The document goes to the host as written, which is where it is checked.
func (a *app) namedDocument(path, nameKey string) (name string, document []byte, err error) {
	if document, err = a.read(path); err != nil {
		return "", nil, err
	}
	var members map[string]any
	if text := bytes.TrimPrefix(document, byteOrderMark); json.Unmarshal(text, &members) != nil {
		if err := yaml.Unmarshal(document, &members); err != nil {
			return "", nil, fmt.Errorf("%s is not a JSON or YAML object: %w", inputName(path), err)
		}
		// The host does not see the file's name, and takes what starts with a brace for JSON.
		if ext := strings.ToLower(filepath.Ext(path)); (ext == ".yaml" || ext == ".yml") && bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
			document = append([]byte("--- "), text...)
		}
	}
	if name, _ = members[nameKey].(string); name == "" {
		return "", nil, fmt.Errorf("%s has no %q; it must hold one entry, not a whole configuration", inputName(path), nameKey)
	}
	return name, document, nil
}
