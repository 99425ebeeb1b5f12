package broker

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"pgregory.net/rapid"
)

func TestURLForms(t *testing.T) {
	const azure = "Endpoint=sb://ns.servicebus.windows.net/;SharedAccessKeyName=n;SharedAccessKey=k+/=;EntityPath=q"
	for text, want := range map[string]string{
		"amqp://h":                      "amqp://h:5672 : vhost= 1m0s; []",
		" amqps://u:p%40@[::1]/%2F ":    "amqps://[::1]:5671 u:p@ vhost=/ 1m0s; []",
		"amqp://h:1?amqp.idleTimeout=0": "amqp://h:1 : vhost= 0s; []",
		azure:                           "amqps://ns.servicebus.windows.net:5671 n:k+/= vhost= 1m0s; [EntityPath]",
		"amqp://h?jms.username=u&jms.password=p&amqp.vhost=v&jms.prefetchPolicy.all=1": "amqp://h:5672 u:p vhost=v 1m0s; [jms.prefetchPolicy.all]",
		"failover:(amqp://a?amqp.idleTimeout=5, amqps://b)?jms.username=u&failover.nested.amqp.idleTimeout=9&failover.randomize=true": "amqp://a:5672 u: vhost= 5ms; " +
			"amqps://b:5671 u: vhost= 9ms; [failover.randomize]",
	} {
		endpoints, ignored, err := Config{URL: text}.endpoints()
		got := ""
		for _, e := range endpoints {
			got += fmt.Sprintf("%v %s:%s vhost=%s %v; ", e, e.username, e.password, e.vhost+e.hostname, e.idle)
		}
		if got += fmt.Sprint(ignored); got != want || err != nil {
			t.Errorf("%s:\n got %s, %v\nwant %s", text, got, err, want)
		}
	}
}

func TestOptionsWithoutEffectAreLogged(t *testing.T) {
	var lines strings.Builder
	log := hclog.New(&hclog.LoggerOptions{Output: &lines})
	NewClient(Config{URL: "amqp://h?amqp.idleTimeout=5"}, "gw", "plain", log).Close()
	NewClient(Config{URL: "failover:(amqp://a,amqp://b)?jms.prefetchPolicy.all=1&failover.randomize=true"}, "gw", "tuned", log).Close()
	if got := lines.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, `connection=tuned options="failover.randomize, jms.prefetchPolicy.all"`) {
		t.Errorf("the log is %q", got)
	}
}

func TestFaultyURLsAreExplainedWithoutTheirSecrets(t *testing.T) {
	for text, words := range map[string]string{
		"":                                        "must be",
		"h:5672":                                  "must be",
		"failover:()":                             "must be",
		"amqp://u:s3cret%@h":                      "percent-encoded",
		"amqp://u:1/s3cret@h":                     "percent-encoded",
		"amqp://u:1?s3cret@h":                     "percent-encoded",
		"amqp://h:70000":                          "port",
		"amqpws://u:s3cret@h":                     "WebSocket",
		"amqp://h?amqp.idleTimeout=soon":          "milliseconds",
		"amqp://h?jms.presettlePolicy.all=true":   "jms.presettlePolicy.all",
		"amqps://h?transport.trustAll=true":       "transport.trustAll",
		"amqps://h?transport.keyPassword=s3cret":  "PEM",
		"Endpoint=sb://h/;SharedAccessKey=s3cret": "SharedAccessKeyName",
	} {
		config := Config{URL: text}
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q", text, err, words)
		}
		if strings.Contains(text, "s3cret") && !strings.Contains(fmt.Sprint(config.Secrets()), "s3cret") {
			t.Errorf("%s: the secrets are %q", text, config.Secrets())
		}
	}
	if err := (Config{URL: "amqp://h", TLS: &tls.Config{}}).Check(); err == nil {
		t.Error("tls was ignored on a plain URL")
	}
}

func TestAnyPasswordSurvivesTheURL(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringN(1, 20, -1).Draw(t, "password")
		escaped := strings.ReplaceAll(url.QueryEscape(password), "+", "%20")
		form := rapid.SampledFrom([]string{"amqp://u:%s@h", "failover:(amqp://a,amqp://u:%s@b)", "failover:(amqp://h)?jms.password=%s"}).Draw(t, "form")
		config := Config{URL: fmt.Sprintf(form, escaped)}
		endpoints, _, err := config.endpoints()
		if err != nil || endpoints[len(endpoints)-1].password != password {
			t.Fatalf("got %v, %v", endpoints, err)
		}
		if secrets := config.Secrets(); !slices.Contains(secrets, password) || !slices.Contains(secrets, escaped) {
			t.Fatalf("the secrets are %q", secrets)
		}
	})
}

func FuzzURL(f *testing.F) {
	f.Add("failover:(amqps://u:p@h:1/v?amqp.vhost=x,amqp://b)?jms.clientID=c")
	f.Add("Endpoint=sb://h/;SharedAccessKeyName=n;SharedAccessKey=k")
	f.Fuzz(func(t *testing.T, text string) {
		endpoints, _, err := Config{URL: text}.endpoints()
		if (err == nil) == (len(endpoints) == 0) || slices.Contains(Config{URL: text}.Secrets(), "") {
			t.Fatalf("got %v, %v", endpoints, err)
		}
	})
}
