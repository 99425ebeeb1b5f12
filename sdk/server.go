package sdk

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// server is the plugin's end of the protocol.
type server struct {
	pb.UnimplementedPluginServer
	components []*Component
	host       grpc.ClientConnInterface

	mu        sync.Mutex
	instances map[uint64]*instance
	runs      map[uint64]*run
}

// NewServer gives the protocol's server for components, which reach the host through host. Serve and sdktest use it;
// a plugin has no need to.
func NewServer(host grpc.ClientConnInterface, components ...*Component) pb.PluginServer {
	return &server{components: components, host: host, instances: map[uint64]*instance{}, runs: map[uint64]*run{}}
}

func (s *server) Describe(context.Context, *pb.DescribeRequest) (*pb.Description, error) {
	description := &pb.Description{Version: version()}
	for _, c := range s.components {
		described := proto.CloneOf(c.description)
		var err error
		if described.Schema, err = c.schema(); err != nil {
			return nil, err
		}
		description.Components = append(description.Components, described)
	}
	return description, nil
}

func (s *server) Configure(ctx context.Context, request *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	i := slices.IndexFunc(s.components, func(c *Component) bool {
		return c.description.Kind == request.Kind && c.description.Name == request.Name
	})
	if i < 0 {
		return nil, status.Errorf(codes.NotFound, "this plugin has no %s %q", request.Kind.Name(), request.Name)
	}
	host := &link{client: pb.NewHostClient(s.host), setting: request.Setting}
	in, err := s.components[i].build(context.WithValue(ctx, linkKey{}, host), request.Parameters)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, validText(err.Error()))
	}
	in.host, in.accepts = host, s.components[i].description.Accepts
	s.mu.Lock()
	s.instances[request.Instance] = in
	s.mu.Unlock()
	if in.service == nil {
		return &pb.ConfigureResponse{}, nil
	}
	return &pb.ConfigureResponse{Plan: in.service.Plan()}, nil
}

func (s *server) Close(_ context.Context, request *pb.InstanceRequest) (*pb.Empty, error) {
	s.mu.Lock()
	in := s.instances[request.Instance]
	delete(s.instances, request.Instance)
	s.mu.Unlock()
	if in == nil || in.close == nil {
		return &pb.Empty{}, nil
	}
	return &pb.Empty{}, in.guard(in.close)
}

// handlers finds the converters or the sink that a call names.
func (s *server) handlers(ids []uint64) ([]*instance, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := make([]*instance, len(ids))
	for i, id := range ids {
		if found[i] = s.instances[id]; found[i] == nil || found[i].handle == nil {
			return nil, status.Errorf(codes.NotFound, "no converter or sink is configured as instance %d", id)
		}
	}
	if len(found) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the call names no instance")
	}
	return found, nil
}
