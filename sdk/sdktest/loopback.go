package sdktest

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// loopback is a gRPC server and a connection to it in one. Nothing crosses it but bytes and statuses.
type loopback map[string]func(ctx context.Context, request []byte) (any, error)

func (l loopback) RegisterService(service *grpc.ServiceDesc, server any) {
	for _, method := range service.Methods {
		l["/"+service.ServiceName+"/"+method.MethodName] = func(ctx context.Context, request []byte) (any, error) {
			return method.Handler(server, ctx, func(into any) error { return proto.Unmarshal(request, into.(proto.Message)) }, nil)
		}
	}
}

func (l loopback) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	encoded, err := proto.Marshal(request.(proto.Message))
	if err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	answer, err := l[method](ctx, encoded)
	if err != nil {
		return status.Convert(err).Err()
	}
	if encoded, err = proto.Marshal(answer.(proto.Message)); err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	return proto.Unmarshal(encoded, response.(proto.Message))
}

func (loopback) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, status.Error(codes.Unimplemented, "the plugin protocol has no streams")
}
