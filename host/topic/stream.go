package topic

import (
	"context"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cluster"
)

// stream holds the topics that share a storage and a retained count.
type stream struct {
	store    *Store
	kind     string // "file1", "memory10", "passing"
	name     string
	prefix   string // of its subjects, with the last dot
	requests chan *request

	// hearing keeps the messages of the stream in order on their way into the index. It comes before store.mu.
	hearing sync.Mutex
	// These change under both hearing and store.mu.
	epoch   string    // tells this stream from an earlier one of its name, whose sequences mean nothing now
	last    uint64    // the index knows all up to here
	checked time.Time // when that was last known to be the end

	unwritten uint64 // the highest of any record; guarded by store.mu
}

func streamKind(p Properties) string {
	switch {
	case p.DontRetain:
		return "passing"
	case p.Persistence == Full:
		return "file" + strconv.Itoa(p.Retained.Limit)
	default:
		return "memory" + strconv.Itoa(p.Retained.Limit)
	}
}

// stream gives this host's side of a stream, which need not exist yet.
func (s *Store) stream(kind string) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.streams[kind]
	if st == nil {
		st = &stream{
			store: s, kind: kind, name: s.node.StreamName(kind), prefix: s.node.Subject("store", kind, ""),
			requests: make(chan *request, s.node.MaxBatch()),
		}
		s.streams[kind] = st
		if s.life.Err() == nil {
			s.workers.Go(st.commitLoop)
		}
	}
	return st
}

func (s *Store) streamNamed(name string) *stream {
	return s.stream(strings.TrimPrefix(name, s.node.StreamName("")))
}

// ensure creates the stream if it is missing, as one in memory is after a restart of its server.
func (st *stream) ensure(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	node := st.store.node
	c := jetstream.StreamConfig{
		Name: st.name, Subjects: []string{st.prefix + ">"}, Storage: jetstream.MemoryStorage, MaxMsgsPerSubject: 1,
		AllowAtomicPublish: true, AllowDirect: true, AllowRollup: true, AllowMsgTTL: true,
	}
	count, onDisk := strings.CutPrefix(st.kind, "file")
	if onDisk {
		c.Storage = jetstream.FileStorage
	}
	if limit, err := strconv.ParseInt(strings.TrimPrefix(count, "memory"), 10, 64); err == nil {
		c.MaxMsgsPerSubject = limit
	}
	// Republishing costs the server dearly for each message, even if nobody listens.
	if node.Republishes() {
		c.RePublish = &jetstream.RePublish{Source: st.prefix + ">", Destination: node.Subject("live.>")}
	}
	handle, err := node.EnsureStream(ctx, c)
	if err != nil {
		return nil, err
	}
	if found := handle.CachedInfo().Config; (found.RePublish == nil) != (c.RePublish == nil) {
		found.RePublish = c.RePublish
		return st.store.js.UpdateStream(ctx, found)
	}
	return handle, nil
}

func epochOf(info *jetstream.StreamInfo) string {
	identity := fmt.Appendf(nil, "%s %d", info.Config.Name, info.Created.UnixMilli())
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE(identity)), 36)
}

func (st *stream) subject(path string) string {
	out := append(make([]byte, 0, 128), st.prefix...)
	return string(appendSubject(append(out, "topic."...), path))
}

// listStreams asks for the state of every topic stream of the gateway.
func (s *Store) listStreams(ctx context.Context) ([]*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	var infos []*jetstream.StreamInfo
	list := s.js.ListStreams(ctx, jetstream.WithStreamListSubject(s.node.Subject("store.>")))
	for info := range list.Info() {
		infos = append(infos, info)
	}
	for _, info := range infos {
		if err := cluster.CheckFormat(info); err != nil {
			return nil, err
		}
	}
	return infos, list.Err()
}
