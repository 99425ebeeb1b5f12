version: v2
plugins:
  - local: protoc-gen-go
    out: pb
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: pb
    opt: paths=source_relative
