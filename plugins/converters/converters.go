// Package converters holds the standard converters. They use the public SDK alone, as any other plugin does.
package converters

import "github.com/sluice-gateway/sluice/sdk"

// All gives every standard converter, bound by the limits that the host put in the environment.
func All() []*sdk.Component {
	l := hostLimits()
	return []*sdk.Component{
		sdk.Convert("$TextMessageToStringConverter", textToString).Produces(sdk.String).
			Summary("Takes a message's text. Bytes are read in the charset of the content type, or as UTF-8."),
		sdk.Convert("$TextMessageToJSONConverter", l.toJSON).Produces(sdk.JSON).
			Summary("Takes a message's text as one JSON document, unchanged."),
		sdk.Convert("$BytesMessageToJSONConverter", l.toJSON).Produces(sdk.JSON).
			Summary("Takes a message's bytes as one JSON document, read in the charset of the content type, or as UTF-8."),
		sdk.Convert("$BytesMessageToBinaryConverter", bytesToBinary).Produces(sdk.Binary).
			Summary("Takes a message's bytes as they are."),
		sdk.Convert("$MapMessageToJSONConverter", l.toJSON).Produces(sdk.JSON).
			Summary("Takes an AMQP map or list as JSON."),
		sdk.Convert("$MessageToJSONConverter", l.messageToJSON).Produces(sdk.JSON).
			Summary(`Turns any message into {"body", "applicationProperties", "properties"}. Text stays a string; other bytes are base64, marked by "bodyEncoding".`),

		sdk.Convert("$Object_to_String", toString).Produces(sdk.String).
			Summary("Makes any value text. A JSON string loses its quotes."),
		sdk.Convert("$Object_to_Long", toLong).Produces(sdk.Int64).
			Summary("Reads a whole number that fits 64 bits."),
		sdk.Convert("$Object_to_Double", toDouble).Produces(sdk.Double).
			Summary("Reads a finite number. A 64-bit integer that would be rounded fails."),
		sdk.Convert("$Object_to_BINARY", toBinary).Produces(sdk.Binary).
			Summary("Takes the bytes of any value."),
		sdk.Convert("$Object_to_JSON", l.toJSON).Produces(sdk.JSON).
			Summary("Makes a number, or text or bytes that hold JSON, a JSON value."),
		sdk.Convert("$JSON_to_String", jsonToString).Accepts(sdk.JSON).Produces(sdk.String).
			Summary("Gives a JSON document as text, exactly as it is written."),

		sdk.NewConverter("$CSV_to_JSON", l.newCSV).Accepts(sdk.String, sdk.Binary).Produces(sdk.JSON).
			Summary("Turns CSV into an array of objects keyed by the header row. Values stay strings, and empty rows are left out."),
		sdk.NewConverter("$XML_to_JSON", l.newXML).Accepts(sdk.String, sdk.Binary).Produces(sdk.JSON).
			Summary(`Turns XML into JSON: attributes as "@name", text beside them as "#text", repeated elements as an array. Values stay strings, and members are sorted by name.`),
		sdk.NewConverter("$Avro_to_JSON", l.newAvro).Accepts(sdk.Binary, sdk.String).Produces(sdk.JSON).
			Summary("Turns one binary Avro datum into plain JSON: unions unwrapped, bytes as base64, decimals exact, dates and timestamps as RFC 3339."),
		sdk.NewConverter("$Protobuf_to_JSON", l.newProtobuf).Accepts(sdk.Binary, sdk.String).Produces(sdk.JSON).
			Summary("Turns a Protobuf message into its standard JSON form, where 64-bit integers are strings. Default values are written out."),
		sdk.NewConverter("$Decompress", l.newDecompress).Accepts(sdk.Binary).Produces(sdk.Binary).
			Summary("Unpacks gzip or zstd, told apart by their first bytes, and clears the content encoding."),
		sdk.NewConverter("$JQ", l.newJQ).Produces(sdk.JSON).
			Summary("Runs a jq query on the body. One output reshapes the message, none skips it, and several split it."),
	}
}
