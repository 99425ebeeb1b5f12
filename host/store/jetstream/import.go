package jetstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// importBytes ends a batch of large values early.
	importBytes   = 8 << 20
	importTimeout = time.Minute
)

// Import fills a gateway that has no topics, no state and no running host with the items of an export. Events keep their
// times, their order within each topic and their Order. Each log gets a new epoch, and sequences that go on from its Position.
//
// Until it has succeeded, no host opens the gateway and it cannot be exported. Another Import starts afresh.
func Import(ctx context.Context, config Config, items iter.Seq2[store.Item, error]) error {
	c, err := connect(ctx, config, "sluice import")
	if err != nil {
		return err
	}
	defer c.close()
	in := &importer{client: c, logs: map[store.Log]*importedLog{}}
	if err := in.begin(ctx); err != nil {
		return err
	}
	for item, err := range items {
		if err == nil {
			err = in.add(ctx, item)
		}
		if err != nil {
			return err
		}
	}
	for _, l := range in.logs {
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	return in.setFormat(ctx, format)
}

type importer struct {
	*client
	logs map[store.Log]*importedLog
}

type importedLog struct {
	logStream
	batch []store.Record
	bytes int
}

// begin marks the gateway as unfinished, and takes away its empty streams or what an earlier import has left.
func (in *importer) begin(ctx context.Context) error {
	_, err := in.stateTable().open(ctx)
	if err == nil {
		err = in.checkUnused(ctx)
	}
	if err != nil && !errors.Is(err, errUnfinishedImport) {
		return err
	}
	if err := in.setFormat(ctx, importing); err != nil {
		return err
	}
	if err := in.call(ctx, "STREAM.PURGE."+in.stateTable().config.Name, struct{}{}, new(struct{})); err != nil {
		return err
	}
	infos, err := in.listLogs(ctx)
	for _, info := range infos {
		err = errors.Join(err, in.js.DeleteStream(ctx, info.Config.Name))
	}
	return err
}

func (in *importer) checkUnused(ctx context.Context) error {
	hosts, err := in.hostTable().list(ctx, "")
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	if len(hosts) > 0 {
		return failure.Refusal.Errorf("a host of this gateway is running: stop every host first")
	}
	state, err := in.stateTable().list(ctx, "")
	if err != nil {
		return err
	}
	x, _, err := in.readHeaders(ctx, func(store.Log) bool { return true })
	if err == nil && (x.count > 0 || len(state) > 0) {
		err = failure.Refusal.Errorf("this gateway is not empty: it has %d topics and %d entries of state; choose another id, or delete the streams %s",
			x.count, len(state), in.Stream("*"))
	}
	return err
}

func (in *importer) setFormat(ctx context.Context, to string) error {
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	handle, err := in.js.Stream(ctx, in.stateTable().config.Name)
	if err != nil {
		return err
	}
	config := handle.CachedInfo().Config
	config.Metadata[formatKey] = to
	_, err = in.js.UpdateStream(ctx, config)
	return explain(err)
}

func (in *importer) add(ctx context.Context, item store.Item) (err error) {
	switch {
	case item.Log != nil:
		l := &importedLog{logStream: in.logStream(item.Log.Log)}
		config := l.config()
		config.FirstSeq = item.Log.Sequence + item.Log.Offset + 1
		in.logs[l.log] = l
		_, err = in.ensureStream(ctx, config)
	case item.Record != nil:
		err = in.addRecord(ctx, item.Record)
	case item.State != nil:
		_, err = in.stateTable().put(ctx, item.State.Key, item.State.Value)
	}
	return err
}

func (in *importer) addRecord(ctx context.Context, r *store.Record) error {
	l := in.logs[r.Origin.Log]
	if l == nil {
		return fmt.Errorf("topic %.80q is in the log %s, which the export has not named", r.Path, r.Origin.Log)
	}
	if err := in.checkPath(l.log, r.Path); err != nil {
		return failure.Refusal.Mark(err)
	}
	if most := in.limits().ValueBytes; len(r.Value) > most {
		return unfit("topic %.80q has a value of %d bytes and its max_payload leaves room for %d; raise max_payload", r.Path, len(r.Value), most)
	}
	kept := store.Record{Value: bytes.Clone(r.Value)}
	kept.Path, kept.Origin, kept.Millis, kept.Order = strings.Clone(r.Path), r.Origin, r.Millis, r.Order
	if l.batch, l.bytes = append(l.batch, kept), l.bytes+len(r.Value); len(l.batch) < maxBatch && l.bytes < importBytes {
		return nil
	}
	return l.flush(ctx)
}

func (l *importedLog) flush(ctx context.Context) error {
	if len(l.batch) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	m, err := l.stage(l.batch, nil)
	if err == nil {
		m, err = l.client.conn.RequestMsgWithContext(ctx, m)
	}
	if err == nil {
		_, err = readAck(m)
	}
	if err != nil {
		return fmt.Errorf("store topics in %s: %w", l.name, explain(err))
	}
	clear(l.batch)
	l.batch, l.bytes = l.batch[:0], 0
	return nil
}
