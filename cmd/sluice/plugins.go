package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
	"github.com/sluice-gateway/sluice/host/plugin"
)

// component is a plugin's component with its parameters read from the schema.
type component struct {
	plugin.Component
	binary     *plugin.Binary
	parameters []parameter
}

var kinds = []string{"service", "converter", "sink"}

func (a *app) plugins() *cobra.Command {
	var markdown bool
	cmd := &cobra.Command{
		Use:   "plugins [NAME]...",
		Short: "List the service types, converters and sinks that are installed",
		Long: `List the components of the plugins beside this binary and in the plugin directories, with version, parameters
(* is required) and binary. Given a NAME, describe that component in full. No host needs to be running.`,
		Example:           "  sluice plugins --plugin-dir ./plugins\n  sluice plugins '$HTTP'",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			binaries, err := host.Plugins(ctx, a.host)
			if err != nil {
				return a.reportFaults(err, a.errs)
			}
			if err := keepNamed(binaries, names); err != nil {
				return err
			}
			if a.json {
				return a.out.json(map[string]any{"plugins": append([]plugin.Binary{}, binaries...)})
			}
			components, err := componentsOf(binaries)
			switch {
			case markdown:
				a.out.text(reference(components))
			case len(names) > 0:
				a.describe(components)
			default:
				a.listComponents(components)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&markdown, "markdown", false, "print the component reference as Markdown")
	return a.local(cmd, false)
}

// keepNamed drops the components that were not asked for, if any were.
func keepNamed(binaries []plugin.Binary, names []string) error {
	if len(names) == 0 {
		return nil
	}
	missing := slices.Clone(names)
	for i, b := range binaries {
		binaries[i].Components = slices.DeleteFunc(slices.Clone(b.Components), func(c plugin.Component) bool {
			missing = slices.DeleteFunc(missing, func(name string) bool { return name == c.Name })
			return !slices.Contains(names, c.Name)
		})
	}
	if len(missing) > 0 {
		return fmt.Errorf("no plugin has the component %q; put a name that starts with $ in single quotes", missing[0])
	}
	return nil
}

// componentsOf gives all that can be shown, by kind and name, and an error for the rest.
func componentsOf(binaries []plugin.Binary) ([]component, error) {
	var (
		components []component
		faults     []error
	)
	if len(binaries) == 0 {
		faults = append(faults, errors.New("there is no sluice-plugin-* binary beside this one or in a --plugin-dir"))
	}
	for i, b := range binaries {
		if b.Error != "" {
			faults = append(faults, fmt.Errorf("%s: %s", b.Path, b.Error))
		}
		for _, c := range b.Components {
			parameters, err := parametersOf(c.Schema)
			if err != nil {
				faults = append(faults, fmt.Errorf("%s: the schema of %s: %w", b.Path, c.Name, err))
			}
			components = append(components, component{c, &binaries[i], parameters})
		}
	}
	slices.SortStableFunc(components, func(x, y component) int {
		return cmp.Or(slices.Index(kinds, x.Kind)-slices.Index(kinds, y.Kind), strings.Compare(x.Name, y.Name))
	})
	return components, errors.Join(faults...)
}

func (a *app) listComponents(components []component) {
	var rows [][]string
	for _, c := range components {
		var names []string
		for _, p := range c.parameters {
			switch {
			case p.nested:
			case p.required:
				names = append(names, p.name+"*")
			default:
				names = append(names, p.name)
			}
		}
		rows = append(rows, []string{c.Kind, c.Name, c.binary.Version, c.binary.Path, strings.Join(names, " ")})
	}
	a.out.table("KIND NAME VERSION BINARY PARAMETERS", rows)
}

func (a *app) describe(components []component) {
	for _, c := range components {
		a.out.line("%s, a %s in %s %s", c.Name, c.Kind, c.binary.Path, c.binary.Version)
		a.out.line("%s\n", c.about())
		var rows [][]string
		for _, p := range c.parameters {
			rows = append(rows, []string{p.name, p.kind, p.fallback(), p.meaning})
		}
		if len(rows) > 0 {
			a.out.table("PARAMETER TYPE DEFAULT MEANING", rows)
		}
		for _, op := range c.Operations {
			a.out.line("operation %s: %s", op.Name, op.Summary)
		}
	}
}
