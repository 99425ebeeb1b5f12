package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/Azure/go-amqp"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
)

// A format makes a message of about size bytes: an id, then as many levels of an order book as fit, so that a large
// body gives a parser more work and not just one long string.
type format func(id, size int) *amqp.Message

// jsonBody is exactly size bytes long.
func jsonBody(id, size int) []byte {
	const level, end = `{"price":101.25,"size":300},`, `{"price":101.5,"size":100}],"note":"`
	b := fmt.Appendf(make([]byte, 0, size), `{"id":%d,"venue":"XLON","levels":[`, id)
	b = append(repeat(b, level, size-len(end)-2), end...)
	return append(repeat(b, "x", size-2), `"}`...)
}

// repeat appends part to b as often as fits into size.
func repeat(b []byte, part string, size int) []byte {
	return append(b, bytes.Repeat([]byte(part), max(0, size-len(b))/len(part))...)
}

func asJSON(id, size int) *amqp.Message { return amqp.NewMessage(jsonBody(id, size)) }

func asText(id, size int) *amqp.Message { return &amqp.Message{Value: string(jsonBody(id, size))} }

func asNumber(id, _ int) *amqp.Message { return &amqp.Message{Value: strconv.Itoa(id)} }

func asMap(id, size int) *amqp.Message {
	entries := map[string]any{"id": int64(id)}
	for i := range size / 20 {
		entries["level"+strconv.Itoa(i)] = 101.25
	}
	return &amqp.Message{Value: entries}
}

func asCSV(id, size int) *amqp.Message {
	return amqp.NewMessage(repeat(fmt.Appendf(nil, "order,price,size\n%d,101.5,100\n", id), "other,101.25,300\n", size))
}

func asXML(id, size int) *amqp.Message {
	const end = "</book>"
	b := repeat(fmt.Appendf(nil, "<book><id>%d</id>", id), `<level price="101.25">300</level>`, size-len(end))
	return amqp.NewMessage(append(b, end...))
}

// compressor has no options, so it cannot fail.
var compressor, _ = zstd.NewWriter(nil)

func asZstd(id, size int) *amqp.Message {
	return amqp.NewMessage(compressor.EncodeAll(jsonBody(id, size), nil))
}

const avroSchema = `{"type":"record","name":"Book","fields":[{"name":"id","type":"long"},{"name":"levels","type":{"type":"array",
	"items":{"type":"record","name":"Level","fields":[{"name":"venue","type":"string"},{"name":"size","type":"int"}]}}}]}`

// asAvro relies on Avro's integers being encoding/binary's varints.
func asAvro(id, size int) *amqp.Message {
	level := binary.AppendVarint(append(binary.AppendVarint(nil, 4), "XLON"...), 300)
	levels := size / len(level)
	b := binary.AppendVarint(binary.AppendVarint(nil, int64(id)), int64(levels))
	return amqp.NewMessage(append(append(b, bytes.Repeat(level, levels)...), 0))
}

const protobufSchema = `syntax = "proto3";
message Book { int64 id = 1; repeated Level levels = 2; }
message Level { string venue = 1; int32 size = 2; }`

func asProtobuf(id, size int) *amqp.Message {
	number := func(b []byte, field protowire.Number, v int) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), uint64(v))
	}
	nested := func(field protowire.Number, v []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), v)
	}
	level := nested(2, number(nested(1, []byte("XLON")), 2, 300))
	return amqp.NewMessage(repeat(number(nil, 1, id), string(level), size))
}
