package store

import (
	"net/url"
	"strconv"
)

// Order is what is known of where an update stands among those of its topic. AMQP has no general order key, so an update
// replaces a plain topic's value unless this shows it to be older. The zero value shows nothing.
type Order struct {
	// Key is the name and the value that orderBy picks, if the service has orderBy.
	Key string
	// Created is the message's creation-time, in milliseconds.
	Created int64
	// Turn is when the message first had its turn to be published, in nanoseconds. Zero stands for the time of the write.
	Turn int64
	// Link names the stretch of one consumer's life in which the message arrived. Deliveries counts this delivery too.
	// They mean nothing to another host, and an engine need not store them.
	Link, Deliveries uint32
	// Resent says that the message has been a dead letter.
	Resent bool
}

// Lasting leaves out what means nothing to another host, or after a restart.
func (o *Order) Lasting() Order { return Order{Key: o.Key, Created: o.Created, Turn: o.Turn} }

// Append appends what is lasting, as a URL query with the keys k, c and t. It is empty if there is nothing.
func (o *Order) Append(out []byte) []byte {
	start := len(out)
	name := func(text string) []byte {
		if len(out) > start {
			out = append(out, '&')
		}
		return append(out, text...)
	}
	if o.Key != "" {
		out = append(name("k="), url.QueryEscape(o.Key)...)
	}
	if o.Created != 0 {
		out = strconv.AppendInt(name("c="), o.Created, 10)
	}
	if o.Turn != 0 {
		out = strconv.AppendInt(name("t="), o.Turn, 10)
	}
	return out
}

// ParseOrder reads what Append has written. What cannot be read is unknown.
func ParseOrder(text string) (o Order) {
	if text == "" {
		return o
	}
	query, _ := url.ParseQuery(text)
	o.Key = query.Get("k")
	o.Created, _ = strconv.ParseInt(query.Get("c"), 10, 64)
	o.Turn, _ = strconv.ParseInt(query.Get("t"), 10, 64)
	return o
}
