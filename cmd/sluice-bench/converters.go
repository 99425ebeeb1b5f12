package main

// A conversion is a standard converter with something for it to convert.
type conversion struct {
	name       string
	format     format
	parameters object
	schema     string // the content of its schemaFile
	schemaName string
	after      string // a converter that must come first
	smallOnly  bool
}

var conversions = []conversion{
	{name: "$BytesMessageToJSONConverter"},
	{name: "$BytesMessageToBinaryConverter"},
	{name: "$TextMessageToStringConverter", format: asText},
	{name: "$TextMessageToJSONConverter", format: asText},
	{name: "$MapMessageToJSONConverter", format: asMap},
	{name: "$MessageToJSONConverter", format: asText},
	{name: "$Object_to_String"},
	{name: "$Object_to_Long", format: asNumber, smallOnly: true},
	{name: "$Object_to_Double", format: asNumber, smallOnly: true},
	{name: "$Object_to_BINARY", format: asText},
	{name: "$Object_to_JSON"},
	{name: "$JSON_to_String", after: "$BytesMessageToJSONConverter"},
	{name: "$CSV_to_JSON", format: asCSV},
	{name: "$XML_to_JSON", format: asXML},
	{name: "$Avro_to_JSON", format: asAvro, schema: avroSchema, schemaName: "book.avsc"},
	{name: "$Protobuf_to_JSON", format: asProtobuf, schema: protobufSchema, schemaName: "book.proto", parameters: object{"messageType": "Book"}},
	{name: "$Decompress", format: asZstd},
	{name: "$JQ", parameters: object{"query": `{id, volume: ([.levels[].size] | add)}`}},
}

// converterScenarios set each converter beside the main benchmark's, which is the first.
func converterScenarios() []scenario {
	scenarios := []scenario{
		{name: "converters-256", load: load{count: 50_000, size: small, topics: 1000, changed: true}},
		{name: "converters-64k", load: load{count: 2000, size: large, topics: 100, changed: true}},
	}
	for i, s := range scenarios {
		for _, c := range conversions {
			if s.load.size == small || !c.smallOnly {
				scenarios[i].contenders = append(scenarios[i].contenders, contender{name: c.name, run: c.run})
			}
		}
	}
	return scenarios
}

func (c conversion) run(t *trial) error {
	t.load.format = c.format
	if c.schema != "" {
		file, err := t.write(c.schemaName, []byte(c.schema))
		if err != nil {
			return err
		}
		c.parameters = with(c.parameters, object{"schemaFile": file})
	}
	var converters []object
	if c.after != "" {
		converters = append(converters, component(c.after, nil))
	}
	converters = append(converters, component(c.name, c.parameters))
	return toTopics(service{framework: object{"payloadConverters": converters}})(t)
}

// nodeLines does what the example in Node.js does, for Bento's subprocess processor.
const nodeLines = `require("readline").createInterface({input: process.stdin}).on("line", line => console.log(line.toUpperCase()))`

func inNode(t *trial) error {
	dir, err := besideUs("../examples/plugins/node")
	if err != nil {
		return err
	}
	return toTopics(service{host: object{"pluginDirs": []string{dir}}, framework: chain("upper")})(t)
}
