package plugin

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

var noMetadata = &pb.Metadata{}

// metadataOf never gives nil, which on the wire would mean "ask the host".
func (b Batch) metadataOf(i int) *pb.Metadata {
	metadata := b.Messages[i].Metadata
	if metadata == nil && b.Metadata != nil {
		metadata = b.Metadata(i)
	}
	if metadata == nil {
		return noMetadata
	}
	return metadata
}

// withMetadata gives copies of the messages that are complete.
func (b Batch) withMetadata() []*pb.Message {
	copies, messages := make([]pb.Message, len(b.Messages)), make([]*pb.Message, len(b.Messages))
	for i, m := range b.Messages {
		c := &copies[i]
		c.Body, c.Type, c.ContentType, c.Topic, c.Metadata = m.Body, m.Type, m.ContentType, m.Topic, b.metadataOf(i)
		messages[i] = c
	}
	return messages
}

// only gives the batch of the one message i.
func (b Batch) only(i int) Batch {
	return Batch{Messages: b.Messages[i : i+1], Metadata: func(int) *pb.Metadata { return b.metadataOf(i) }}
}

// batches serves the metadata of the batches that plugins are working on.
type batches struct {
	pb.UnimplementedBatchesServer
	open sync.Map // id -> *openBatch
}

type openBatch struct {
	mu    sync.Mutex
	group *Group // nil once the call has ended, and the batch is the caller's again
	batch Batch
}

func (bs *batches) offer(id uint64, g *Group, b Batch) (withdraw func()) {
	open := &openBatch{group: g, batch: b}
	bs.open.Store(id, open)
	return func() {
		bs.open.Delete(id)
		open.mu.Lock()
		defer open.mu.Unlock()
		open.group = nil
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
	if open.group == nil {
		return nil, errBatchOver
	}
	open.group.readsMetadata.Store(true)
	response := &pb.MetadataResponse{Metadata: make([]*pb.Metadata, len(open.batch.Messages))}
	for i := range response.Metadata {
		response.Metadata[i] = open.batch.metadataOf(i)
	}
	return response, nil
}
