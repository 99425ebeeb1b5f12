package codec

import (
	"strconv"
	"unicode/utf8"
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

// appendQuoted writes a JSON string. Unlike encoding/json it appends, and leaves HTML's characters alone.
func appendQuoted(out, text []byte) []byte {
	const hex = "0123456789abcdef"
	if !utf8.Valid(text) {
		text = []byte(validText(text))
	}
	out = append(out, '"')
	for _, b := range text {
		switch {
		case b == '"' || b == '\\':
			out = append(out, '\\', b)
		case b == '\n':
			out = append(out, '\\', 'n')
		case b < ' ':
			out = append(out, '\\', 'u', '0', '0', hex[b>>4], hex[b&15])
		default:
			out = append(out, b)
		}
	}
	return append(out, '"')
}
