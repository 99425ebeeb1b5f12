package plugin

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// metadataOf gives at least the sections s. It never gives nil, which on the wire would mean "ask the host".
func (b Batch) metadataOf(i int, s pb.Sections) *pb.Metadata {
	if b.Metadata == nil {
		return &pb.Metadata{}
	}
	return b.Metadata(i, s)
}

// withMetadata gives copies of the messages that have the sections s.
func (b Batch) withMetadata(s pb.Sections) []*pb.Message {
	if s == 0 {
		return b.Messages
	}
	copies, messages := make([]pb.Message, len(b.Messages)), make([]*pb.Message, len(b.Messages))
	for i, m := range b.Messages {
		c := &copies[i]
		c.Body, c.Type, c.ContentType, c.Topic, c.Metadata = m.Body, m.Type, m.ContentType, m.Topic, b.metadataOf(i, s)
		messages[i] = c
	}
	return messages
}

// complete fills in the sections that the answers to message i have left out as unchanged.
func (b Batch) complete(i int, answers []*pb.Message) {
	for _, m := range answers {
		if omitted := pb.Sections(m.Metadata.GetOmitted()); omitted != 0 {
			m.Metadata = m.Metadata.Over(b.metadataOf(i, omitted))
		}
	}
}

// only gives the batch of the one message i.
func (b Batch) only(i int) Batch {
	return Batch{
		Messages:    b.Messages[i : i+1],
		Metadata:    func(_ int, s pb.Sections) *pb.Metadata { return b.metadataOf(i, s) },
		AnswerBytes: b.AnswerBytes,
	}
}

// batches serves the metadata of the batches that plugins are working on.
type batches struct {
	pb.UnimplementedBatchesServer
	open sync.Map // id -> *openBatch
}

type openBatch struct {
	mu    sync.Mutex
	batch Batch
	asked bool
	over  bool // the call has ended, and the batch is the caller's again
}

// offer serves a batch's metadata until withdraw, which tells whether the plugin has asked for it.
func (bs *batches) offer(id uint64, b Batch) (withdraw func() (asked bool)) {
	open := &openBatch{batch: b}
	bs.open.Store(id, open)
	return func() bool {
		bs.open.Delete(id)
		open.mu.Lock()
		defer open.mu.Unlock()
		open.over = true
		return open.asked
	}
}

var errBatchOver = status.Error(codes.NotFound, "the call for that batch has ended")

func (bs *batches) Metadata(_ context.Context, request *pb.MetadataRequest) (*pb.MetadataResponse, error) {
	found, ok := bs.open.Load(request.Batch)
	if !ok {
		return nil, errBatchOver
	}
	open := found.(*openBatch)
	open.mu.Lock()
	defer open.mu.Unlock()
	if open.over {
		return nil, errBatchOver
	}
	open.asked = true
	response := &pb.MetadataResponse{Metadata: make([]*pb.Metadata, len(open.batch.Messages))}
	for i := range response.Metadata {
		response.Metadata[i] = open.batch.metadataOf(i, pb.AllSections)
	}
	return response, nil
}
