package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice-gateway/sluice/host/api"
)

// client calls one host's API.
type client struct {
	url, token, dataDir string
	http                *http.Client
}

// request is a call under /api/v1. Its method is GET unless given.
type request struct {
	method, path string
	query        url.Values
	header       map[string]string
	body         []byte
}

// refusal is an answer other than 200.
type refusal struct {
	status int
	reason string
	body   []byte
}

func (r *refusal) Error() string { return r.reason }

func refusedWith(err error, status int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.status == status
}

// errNoHost means that the request never left.
var errNoHost = errors.New("no host answers")

// apiPath joins names into a path. Dots are escaped too, or the names "." and ".." would lead to another route.
func apiPath(names ...string) (path string) {
	for _, name := range names {
		path += "/" + strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
	}
	return path
}

func servicePath(names ...string) string { return "/services" + apiPath(names...) }

// open gives the body of a successful answer.
func (c *client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, c.url+"/api/v1"+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	if len(r.body) > 256<<10 {
		req.Header.Set("Expect", "100-continue") // or a refusal would arrive as a broken pipe
	}
	for name, value := range r.header {
		req.Header.Set(name, value)
	}
	response, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, c.refused(response)
	}
	return response.Body, nil
}

func (c *client) unreachable(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%s: %w\nName the host's CA with --ca or %s, and use a name from its certificate in %s", c.url, err, caEnv, urlEnv)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return fmt.Errorf("%w at %s (%w)\nStart one with `sluice run -c FILE`, or point to a running one with --data-dir, -c FILE or %s",
			errNoHost, c.url, op.Err, urlEnv)
	}
	return fmt.Errorf("%s: %w", c.url, err)
}

func (c *client) refused(response *http.Response) *refusal {
	r := &refusal{status: response.StatusCode}
	r.body, _ = io.ReadAll(io.LimitReader(response.Body, maxInputBytes))
	var answer struct{ Error string }
	switch {
	case decode(r.body, &answer) != nil || answer.Error == "":
		r.reason = fmt.Sprintf("%s answered %s: %.200s", c.url, response.Status, strings.TrimSpace(string(r.body)))
	case r.status == http.StatusUnauthorized && c.token == "":
		r.reason = fmt.Sprintf("the host at %s wants a token, and there is none in %s\nName its data directory with --data-dir or -c FILE, or set %s",
			c.url, c.dataDir, api.TokenEnv)
	default:
		r.reason = answer.Error
	}
	return r
}

// lenient reads all that the host's encoding/json writes. This decoder is several times as fast on a long answer.
var lenient = json.JoinOptions(json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func decode(text []byte, target any) error { return json.Unmarshal(text, target, lenient) }

// call decodes the answer into target.
func (c *client) call(ctx context.Context, r request, target any) error {
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	answer, err := io.ReadAll(body)
	if err == nil {
		err = decode(answer, target)
	}
	if err != nil {
		return fmt.Errorf("reading the answer from %s: %w", c.url, err)
	}
	return nil
}

// operate calls one of a service's operations.
func (c *client) operate(ctx context.Context, service, operation string, input, output any) error {
	body, err := json.Marshal(input, lenient)
	if err != nil {
		return err
	}
	return c.call(ctx, request{method: http.MethodPost, path: servicePath(service, "operations", operation), body: body}, output)
}

// list reads an answer of the form {"key":[…]}, which ends in "error" if the host failed part of the way.
func list[T any](ctx context.Context, c *client, r request, key string) ([]T, error) {
	var answer struct {
		Error   string
		Members map[string]jsontext.Value `json:",embed"`
	}
	if err := c.call(ctx, r, &answer); err != nil {
		return nil, err
	}
	var items []T
	if err := decode(answer.Members[key], &items); err != nil {
		return nil, fmt.Errorf("the answer from %s has no %s: %w", c.url, key, err)
	}
	if answer.Error != "" {
		return items, errors.New(answer.Error)
	}
	return items, nil
}
