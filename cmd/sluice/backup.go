package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
	"github.com/sluice-gateway/sluice/host/backup"
)

// saved is the JSON form of a backup's outcome.
type saved struct {
	backup.Count
	Lost []string `json:"lost,omitempty"`
}

func (a *app) backup() *cobra.Command {
	var salvage bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a running gateway's topics and state",
		Long: `Save a running gateway's FULL topics with their history, what was added through the API, and pauses.
FILE appears only when it is whole, and only its owner can read it. "-" is standard output.

With --salvage, read what is left in the data directory of a stopped host whose store is damaged, and say what is lost.`,
		Example: "  sluice backup sluice.backup\n  sluice backup - | gzip >sluice.backup.gz\n  sluice backup rescued.backup --salvage --data-dir /var/lib/sluice",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !salvage {
				return a.withHost(a.download)(cmd, args)
			}
			ctx, stop := interruptible(cmd)
			defer stop()
			return a.salvage(ctx, args[0])
		},
	}
	cmd.Flags().BoolVar(&salvage, "salvage", false, "read the damaged store of a stopped host")
	return cmd
}

func (a *app) download(ctx context.Context, c *client, args []string) error {
	var outcome saved
	return a.saveBackup(args[0], &outcome, func(to io.Writer) error {
		body, err := c.open(ctx, request{path: "/backup"})
		if err != nil {
			return err
		}
		defer body.Close()
		outcome.Count, err = backup.Check(io.TeeReader(body, to))
		return err
	})
}

func (a *app) salvage(ctx context.Context, path string) error {
	var outcome saved
	a.host.DataDir = cmp.Or(a.host.DataDir, os.Getenv(dataDirEnv))
	return a.saveBackup(path, &outcome, func(to io.Writer) error {
		return backup.Write(to, outcome.Of(host.Salvage(ctx, a.host, func(lost string) {
			if outcome.Lost = append(outcome.Lost, lost); !a.json {
				a.warn("lost: %s", lost)
			}
		})))
	})
}

// saveBackup has write fill a file or standard output, and then prints the outcome.
func (a *app) saveBackup(path string, outcome *saved, write func(io.Writer) error) (err error) {
	switch {
	case path != "-":
		err = replaceFile(path, write)
	case a.out.terminal:
		err = errors.New("a backup is binary: name a file, or redirect standard output")
	default:
		err = write(a.stdout)
		a.out.w, path = a.errs.w, "standard output" // the outcome must not become part of the backup
	}
	if err != nil {
		return err
	}
	return a.result(outcome, "saved %s to %s", describeCount(outcome.Count), path)
}

func describeCount(c backup.Count) string {
	return plural(c.Values, "value") + " and " + plural(c.State, "state record")
}

// replaceFile gives path what write has written, once all of that is synced. Only its owner can read it.
func replaceFile(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file: name one, or write - for standard output", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".part")
	if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return syncFolder(filepath.Dir(path))
}
