package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
)

const (
	defaultID  = "sluice"
	oldAccount = "SLUICE"
)

// oldStore is one gateway's part of the JetStream files of format 1. A NATS server changes the files that it opens, and
// drops what it cannot read without a word. So it only ever gets a copy, which is checked as it is made.
type oldStore struct {
	dir     string
	id      string
	streams []string
	bytes   int64

	// damaged is told what has been lost. Unless it gives an error, the rest is read.
	damaged func(what string) error
	// torn is told of a last write that a crash has cut short.
	torn func(what string)
	step func(name string) error
}

func streamsDir(dir string) string { return filepath.Join(dir, oldAccount, "streams") }

// streamsByID lists the streams, which are named sluice_ID_KIND, of each gateway.
func streamsByID(dir string) (map[string][]string, error) {
	entries, err := os.ReadDir(streamsDir(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	streams := map[string][]string{}
	for _, entry := range entries {
		if parts := strings.Split(entry.Name(), "_"); len(parts) == 3 && parts[0] == "sluice" {
			id, err := url.PathUnescape(strings.ReplaceAll(parts[1], "=", "%"))
			if err != nil {
				return nil, fmt.Errorf("the stream %s: %w", entry.Name(), err)
			}
			streams[id] = append(streams[id], entry.Name())
		}
	}
	return streams, nil
}

func findOld(dir, id string) (*oldStore, error) {
	all, err := streamsByID(dir)
	if err != nil {
		return nil, err
	}
	id = cmp.Or(id, defaultID)
	if len(all) > 0 && all[id] == nil {
		return nil, fmt.Errorf("it has data for the gateway id %q, and none for %q: give the configuration that id, or choose another --data-dir",
			slices.Sorted(maps.Keys(all)), id)
	}
	o := &oldStore{dir: dir, id: id, streams: all[id]}
	for _, name := range o.streams {
		bytes, err := sizeOf(filepath.Join(streamsDir(dir), name))
		if err != nil {
			return nil, err
		}
		o.bytes += bytes
	}
	return o, nil
}

// export gives all that the store holds. It makes and removes the directory scratch.
func (o *oldStore) export(ctx context.Context, scratch string) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		defer os.RemoveAll(scratch)
		server, err := o.open(ctx, scratch)
		if err != nil {
			yield(store.Item{}, err)
			return
		}
		defer server.close()
		for item, err := range jetstream.Export(ctx, jetstream.Config{ID: o.id, Options: []nats.Option{server.option()}}) {
			if err == nil {
				err = o.step("read")
			}
			if !yield(item, err) || err != nil {
				return
			}
		}
	}
}

func (o *oldStore) open(ctx context.Context, scratch string) (*oldServer, error) {
	var copies []*streamCopy
	for _, name := range o.streams {
		c := &streamCopy{oldStore: o, name: name, from: filepath.Join(streamsDir(o.dir), name), to: filepath.Join(streamsDir(filepath.Join(scratch, oldDir)), name)}
		if err := errors.Join(c.run(ctx), o.step("copied")); err != nil {
			return nil, err
		}
		copies = append(copies, c)
	}
	server, err := startOldServer(scratch)
	if err != nil {
		return nil, err
	}
	for _, c := range copies {
		if err := c.checkOpened(ctx, server); err != nil {
			server.close()
			return nil, err
		}
	}
	return server, nil
}
