package pb

import (
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

const (
	// maxCallBytes lifts gRPC's own size limit. The host's limits are the ones that count.
	maxCallBytes = math.MaxInt32
	// windowBytes is fixed, which spares every call the pings that would tune it.
	windowBytes = 16 << 20
	// bufferBytes lets a typical batch cross in one system call.
	bufferBytes = 256 << 10
	// workers keep their grown stacks from call to call. Calls beyond them get goroutines of their own.
	workers = 16
)

// gRPC's own pool has no size between 32 KiB and 1 MiB, and so clears a whole MiB for each side of a typical batch.
func init() {
	pool, err := mem.NewBinaryTieredBufferPool(8, 12, 14, 15, 16, 17, 18, 19, 20)
	if err != nil {
		panic(err)
	}
	experimental.SetDefaultBufferPool(smallBuffers{pool})
}

// maxPooledBytes is more than a typical batch has.
const maxPooledBytes = 8 << 20

// smallBuffers leaves large buffers to the garbage collector. In a pool they would count as live, and the heap grows
// to twice what is live.
type smallBuffers struct{ mem.BufferPool }

func (p smallBuffers) Get(length int) *[]byte {
	if length > maxPooledBytes {
		return new(make([]byte, length))
	}
	return p.BufferPool.Get(length)
}

func (p smallBuffers) Put(buffer *[]byte) {
	if cap(*buffer) <= maxPooledBytes {
		p.BufferPool.Put(buffer)
	}
}

// DialOptions are for a client of the protocol, on either side.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(windowBytes), grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithReadBufferSize(bufferBytes), grpc.WithWriteBufferSize(bufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxCallBytes)),
	}
}

// ServerOptions are for a server of the protocol, on either side.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(windowBytes),
		grpc.ReadBufferSize(bufferBytes), grpc.WriteBufferSize(bufferBytes),
		grpc.MaxRecvMsgSize(maxCallBytes), grpc.NumStreamWorkers(workers),
	}
}

// RestoreBodies gives each answer that says same_body the body of its message in the request.
func (x *BatchResponse) RestoreBodies(request *BatchRequest) {
	for i, outcome := range x.Outcomes[:min(len(x.Outcomes), len(request.Messages))] {
		for _, m := range outcome.Messages {
			if m.SameBody {
				m.Body, m.SameBody = request.Messages[i].Body, false
			}
		}
	}
}
