package codec

import (
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// appendJSON writes an item that Parse has checked. A map keeps its order.
func (it item) appendJSON(out []byte) []byte {
	switch it.class() {
	case classText:
		return appendQuoted(out, it.data)
	case classSigned:
		return strconv.AppendInt(out, it.signed(), 10)
	case classUnsigned:
		return strconv.AppendUint(out, it.unsigned(), 10)
	case classBoolean:
		return strconv.AppendBool(out, it.boolean())
	case classNull:
		return append(out, "null"...)
	case classList, classArray:
		return closeJSON(it.appendElements(append(out, '[')), ']')
	case classMap:
		out = append(out, '{')
		for c := it.elements(); c.more(); {
			if key := c.next(); key.class() == classText {
				out = appendQuoted(out, key.data)
			} else {
				out = appendQuoted(out, []byte(key.name()))
			}
			out = append(c.next().appendJSON(append(out, ':')), ',')
		}
		return closeJSON(out, '}')
	default:
		text, _ := it.value().MarshalJSON() // every value has a JSON form
		return append(out, text...)
	}
}

// appendElements writes each element with a comma after it.
func (it item) appendElements(out []byte) []byte {
	for c := it.elements(); c.more(); {
		out = append(c.next().appendJSON(out), ',')
	}
	return out
}

// closeJSON puts a bracket in place of the last comma.
func closeJSON(out []byte, bracket byte) []byte {
	if out[len(out)-1] == ',' {
		out = out[:len(out)-1]
	}
	return append(out, bracket)
}

func appendQuoted(out, text []byte) []byte {
	out, _ = jsontext.AppendQuote(out, text) // The error only says that it has replaced what is not UTF-8.
	return out
}
