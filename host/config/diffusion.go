package config

import "net/url"

type diffusionKeys struct {
	URL       string `json:"url" jsonschema:"required,minLength=1"`
	Principal string `json:"principal"`
	Password  string `json:"password" jsonschema:"writeOnly=true"`

	ReconnectIntervalMs skipped `json:"reconnectIntervalMs"`
	MaximumMessageSize  skipped `json:"maximumMessageSize"`
	MaximumQueueSize    skipped `json:"maximumQueueSize"`
	InputBufferSize     skipped `json:"inputBufferSize"`
	OutputBufferSize    skipped `json:"outputBufferSize"`
	Properties          skipped `json:"properties"`
}

// diffusion is the block of that name, rewritten as an ordinary sink.
type diffusion struct {
	sinks       []Component
	fingerprint string
}

func (r *reader) diffusion(n *node, keys *diffusionKeys) diffusion {
	if keys == nil || keys.URL == "" {
		return diffusion{}
	}
	address, err := url.Parse(keys.URL)
	if err != nil || address.Hostname() == "" {
		r.fault(n.near("url"), "this is not a URL", "write it like ws://localhost:8080")
		return diffusion{}
	}
	if (address.Scheme == "ws" || address.Scheme == "wss") && (address.Path == "" || address.Path == "/") {
		address.Path = "/diffusion"
	}
	parameters := n.without(n.keys...)
	add := func(parameter, key, value string) {
		if value == "" {
			return
		}
		// The copy keeps the place of the key that the operator wrote.
		field := *n.near(key)
		field.quoted, field.expansion = true, &expansion{text: value, values: field.expand().values}
		parameters.set(parameter, &field)
	}
	add("url", "url", address.String())
	add("username", "principal", keys.Principal)
	add("password", "password", keys.Password)
	return diffusion{[]Component{{Name: "$MQTT", Place: n.place(), parameters: parameters}}, fingerprint(keys)}
}
