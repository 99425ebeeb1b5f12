package config

import (
	"path/filepath"
	"strings"
	"testing"
)

const sinkSchema = `{"type":"object","additionalProperties":false,"required":["url"],"properties":{
	"url":{"type":"string"},
	"key":{"type":"string","writeOnly":true,"pattern":"^[a-z0-9-]+$"},
	"mode":{"type":"string","enum":["FAST","SAFE"],"default":"SAFE"},
	"count":{"type":"integer","minimum":1},
	"ratio":{"type":"number"},
	"on":{"type":"boolean"},
	"schema":{"type":"string","format":"file"},
	"retry":{"$ref":"#/$defs/retry"},
	"headers":{"type":"object","additionalProperties":{"type":"string"}},
	"extra":true},
	"$defs":{"retry":{"type":"object","properties":{"times":{"type":"integer","default":3}}}}}`

func serviceType(t *testing.T, application string) Component {
	t.Helper()
	return mustLoad(t, bare("", application)).Services[0].Type
}

func TestParameters(t *testing.T) {
	t.Setenv("N", "42")
	t.Setenv("YES", "TRUE")
	t.Setenv("NESTED", "${env:N} $N")
	for application, want := range map[string]string{
		"url: 2024, key: 0123":                           `{"key":"0123","mode":"SAFE","url":"2024"}`,
		"url: 1.10, mode: fast, count: 010, ratio: .5":   `{"count":10,"mode":"FAST","ratio":0.5,"url":"1.10"}`,
		"url: no, on: no, count: 18446744073709551615":   `{"count":18446744073709551615,"mode":"SAFE","on":false,"url":"no"}`,
		"url: $N, count: $N, on: $YES, mode: null":       `{"count":42,"mode":"SAFE","on":true,"url":"42"}`,
		"url: $NESTED, retry: {}":                        `{"mode":"SAFE","retry":{"times":3},"url":"${env:N} $N"}`,
		"url: 'a${env:N}/${id}/$N'":                      `{"mode":"SAFE","url":"a42/${id}/$N"}`,
		"url: $$N, headers: {a: '$${env:N}'}":            `{"headers":{"a":"${env:N}"},"mode":"SAFE","url":"$N"}`,
		"url: '', extra: {a.b: 1, A.B: ['1', null, $N]}": `{"extra":{"A.B":["1",null,"42"],"a.b":1},"mode":"SAFE","url":""}`,
	} {
		equal(t, parameters(t, serviceType(t, application), sinkSchema), want)
	}
}

func TestParameterFaults(t *testing.T) {
	t.Setenv("HIDDEN", "Hunter2")
	_, _, faults := serviceType(t, "key: Hunter2, mode: $HIDDEN, count: $HIDDEN, on: $ABSENT, schema: $HIDDEN, deadLeterQueue: x").Parameters(sinkSchema)
	wantFaults(t, faults,
		`application.mode: "$HIDDEN" is not an allowed value; use one of FAST, SAFE`,
		"application.count: what its reference gives is of the wrong type",
		`application.on: the environment variable "ABSENT" is not set`,
		`application.schema: cannot read "$HIDDEN": no such file`,
		`unknown key; did you mean "deadLetterQueue"?`,
		`c.yaml:5: config.application: "url" is missing`,
		"application.key: the value has the wrong form",
	)
	equal(t, strings.Contains(faults.Error(), "Hunter2"), false)

	_, _, faults = NewComponent("x", `{"a":1,}`, "--converter").Parameters(open)
	wantFaults(t, faults, "--converter:1: JSON allows no trailing comma")
	_, _, faults = NewComponent("x", "", "default chain").Parameters(sinkSchema)
	wantFaults(t, faults, `default chain: "url" is missing`)
	_, _, faults = NewComponent("x", "", "here").Parameters(`{"$ref":"other.json"}`)
	wantFaults(t, faults, "the plugin's schema for x is not valid")
}

func TestSecrets(t *testing.T) {
	t.Setenv("SHORT", "prod")
	t.Setenv("LONG", "T0000/B1111")
	_, secrets, faults := serviceType(t, `url: "https://me:p%40ss@localhost/${env:SHORT}/${env:LONG}?api_key=k1&page=2", key: abc,
    headers: {Authorization: Bearer xyz, Accept: text/plain, Idempotency-Key: order}`).Parameters(sinkSchema)
	wantFaults(t, faults)
	equal(t, secrets, []string{"Bearer xyz", "T0000/B1111", "abc", "k1", "p%40ss", "p@ss", "xyz"})
}

func TestFilesAreBesideTheConfiguration(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("AMQP_URL", "amqp://localhost:5673")
	write(t, filepath.Join(dir, "key"), "\uFEFFfirst-key\r\n")
	write(t, filepath.Join(dir, "c.yaml"), strings.Replace(bare("", "url: u, key: '${file:key}', schema: key"), "'amqp://localhost'", "$AMQP_URL", 1))
	c, faults := Load(filepath.Join(dir, "c.yaml"))
	wantFaults(t, faults)
	equal(t, c.Services[0].Connection.URL, "amqp://localhost:5673")
	equal(t, len(c.Secrets), 0)

	write(t, filepath.Join(dir, "key"), "changed-since")
	equal(t, parameters(t, c.Services[0].Type, sinkSchema), `{"key":"first-key","mode":"SAFE","schema":"`+filepath.Join(dir, "key")+`","url":"u"}`)
}
