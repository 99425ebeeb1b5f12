package jetstream

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// format is the version of everything stored. It is in each stream's metadata.
	format    = "1"
	formatKey = "sluice.format"
	// importing stands for the format of the state's stream until an import is whole, so that no release opens it.
	importing = "importing"
)

var errUnfinishedImport = failure.Refusal.Errorf("a restore into this gateway has not finished: wait for it, or run it again")

// ensureStream opens a stream, and creates it with the gateway's replica count if it is missing. What an operator has
// changed on an existing stream stays.
func (c *client) ensureStream(ctx context.Context, config jetstream.StreamConfig) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// A cluster drops requests for a stream that someone else is just creating.
	brief, cancel := context.WithTimeout(ctx, requestTimeout/5)
	defer cancel()
	handle, err := c.findOrCreate(brief, config)
	if errors.Is(err, context.DeadlineExceeded) {
		handle, err = c.findOrCreate(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", config.Name, explain(err))
	}
	return handle.CachedInfo(), checkFormat(handle.CachedInfo())
}

func (c *client) findOrCreate(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	handle, err := c.js.Stream(ctx, config.Name)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return handle, err
	}
	config.Metadata, config.Replicas = map[string]string{formatKey: format}, c.config.Replicas
	if config.Replicas > 1 {
		// Once most servers of a stream in memory have restarted, it elects no leader until all of them are back.
		config.Storage = jetstream.FileStorage
	}
	if handle, err = c.js.CreateStream(ctx, config); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return c.js.Stream(ctx, config.Name)
	}
	return handle, err
}

// checkFormat refuses a stream that this release cannot read.
func checkFormat(info *jetstream.StreamInfo) error {
	switch found := info.Config.Metadata[formatKey]; found {
	case format:
		return nil
	case importing:
		return errUnfinishedImport
	default:
		return unfit("its stream %s has format %q and this release reads format %s; run the release that wrote it, or choose another id",
			info.Config.Name, found, format)
	}
}

// logStream is where a log lies in NATS.
type logStream struct {
	client *client
	log    store.Log
	name   string
	// prefix is that of all its subjects, and topics that of its topics'. Both end with a dot.
	prefix, topics string
}

func (c *client) logStream(log store.Log) logStream {
	prefix := c.Subject("store", string(log), "")
	return logStream{client: c, log: log, name: c.Stream(string(log)), prefix: prefix, topics: prefix + "topic."}
}

func (c *client) logOf(stream string) store.Log {
	return store.Log(strings.TrimPrefix(stream, c.Stream("")))
}

// listLogs asks for the state of every topic stream of the gateway.
func (c *client) listLogs(ctx context.Context) ([]*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var infos []*jetstream.StreamInfo
	list := c.js.ListStreams(ctx, jetstream.WithStreamListSubject(c.Subject("store.>")))
	for info := range list.Info() {
		infos = append(infos, info)
	}
	for _, info := range infos {
		if err := checkFormat(info); err != nil {
			return nil, err
		}
	}
	return infos, list.Err()
}

// keptCount gives how many events of each topic a log keeps, or 0 for any number.
func keptCount(log store.Log) int64 {
	count, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimPrefix(string(log), "file"), "memory"), 10, 64)
	if err != nil {
		return 1
	}
	return count
}

func (l logStream) config() jetstream.StreamConfig {
	c := jetstream.StreamConfig{
		Name: l.name, Subjects: []string{l.prefix + ">"}, Storage: jetstream.MemoryStorage, MaxMsgsPerSubject: keptCount(l.log),
		AllowAtomicPublish: true, AllowDirect: true, AllowRollup: true, AllowMsgTTL: true,
	}
	if l.log.Lasts() {
		c.Storage = jetstream.FileStorage
	}
	// Republishing costs the server dearly for each message, even if nobody listens.
	if l.client.config.Republish {
		c.RePublish = &jetstream.RePublish{Source: l.prefix + ">", Destination: l.client.Subject("live.>")}
	}
	return c
}

// ensure creates the stream if it is missing, as one in memory is after a restart of its server.
func (l logStream) ensure(ctx context.Context) (*jetstream.StreamInfo, error) {
	wanted := l.config()
	info, err := l.client.ensureStream(ctx, wanted)
	if err != nil || (info.Config.RePublish == nil) == (wanted.RePublish == nil) {
		return info, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	info.Config.RePublish = wanted.RePublish
	_, err = l.client.js.UpdateStream(ctx, info.Config)
	return info, err
}

// info asks the stream's leader where it stands.
func (l logStream) info(ctx context.Context, options ...jetstream.StreamInfoOpt) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	handle, err := l.client.js.Stream(ctx, l.name)
	if err != nil {
		return nil, err
	}
	info := handle.CachedInfo()
	if len(options) > 0 {
		if info, err = handle.Info(ctx, options...); err != nil {
			return nil, err
		}
	}
	return info, checkLeader(info)
}

func checkLeader(info *jetstream.StreamInfo) error {
	if info.Cluster != nil && info.Cluster.RaftGroup != "" && info.Cluster.Leader == "" {
		return fmt.Errorf("the stream %s has no leader", info.Config.Name)
	}
	return nil
}

func epochOf(info *jetstream.StreamInfo) string {
	identity := fmt.Appendf(nil, "%s %d", info.Config.Name, info.Created.UnixMilli())
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE(identity)), 36)
}

func (l logStream) subject(path string) string {
	return string(AppendPath(append(make([]byte, 0, 128), l.topics...), path))
}

// decode gives a stored message as a record, without its epoch. It has no origin unless it is a topic's.
func (l logStream) decode(d decoder, m message) (r store.Record) {
	r.Sequence, r.Size, r.Value = m.sequence, len(m.data), m.data
	if size := m.header.Get(nats.MsgSize); size != "" { // it stands for the value where only headers were asked for
		r.Size, _ = strconv.Atoi(size)
	}
	tokens, isTopic := strings.CutPrefix(m.subject, l.topics)
	if path, err := ParsePath(tokens); isTopic && err == nil {
		r.Path, r.Order = path, store.ParseOrder(m.header.Get(OrderHeader))
		d.readHeader(&r.Entry, m.header.Get(Header))
	}
	return r
}
