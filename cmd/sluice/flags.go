package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

const dataDirEnv = "SLUICE_DATA_DIR"

// local adds the flags of a verb that loads a configuration and plugins itself.
func (a *app) local(cmd *cobra.Command, needsConfig bool) *cobra.Command {
	cmd.Flags().StringVarP(&a.host.ConfigFile, "config", "c", "", "the configuration `FILE`, JSON or YAML")
	cmd.Flags().StringArrayVar(&a.host.PluginDirs, "plugin-dir", nil, "also look for plugins in `DIR` (repeatable)")
	_ = cmd.MarkFlagDirname("plugin-dir")
	if needsConfig {
		_ = cmd.MarkFlagRequired("config")
	}
	return cmd
}

// remote adds the flags of verbs that talk to a running host.
func (a *app) remote(verbs ...*cobra.Command) []*cobra.Command {
	for _, cmd := range verbs {
		flags := cmd.PersistentFlags()
		if cmd.Flags().Lookup("config") == nil {
			flags.StringVarP(&a.host.ConfigFile, "config", "c", "", "find the host through its configuration `FILE`")
		}
		flags.StringVar(&a.host.DataDir, "data-dir", "", "find the host through its data `DIR` (default $"+dataDirEnv+", or ./sluice-data)")
		flags.StringVar(&a.caFile, "ca", "", "trust the certificates in `FILE` for the host's TLS (default $"+caEnv+")")
		_ = cmd.MarkPersistentFlagDirname("data-dir")
	}
	return verbs
}

// parseProperties reads the values of --property.
func parseProperties(pairs []string) (map[string]string, error) {
	properties := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("--property %q is not of the form NAME=VALUE", pair)
		}
		properties[name] = value
	}
	return properties, nil
}

// maxInputBytes is far above any message that a host takes by default. It stops a wrong file from filling memory.
const maxInputBytes = 256 << 20

// open takes "-" for standard input.
func (a *app) open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.stdin), nil
	}
	return os.Open(path)
}

// read gives all of a file, or of standard input for "-".
func (a *app) read(path string) ([]byte, error) {
	file, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxInputBytes+1))
	if len(content) > maxInputBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB, too much for one message", inputName(path), maxInputBytes>>20)
	}
	return content, err
}

func inputName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}
