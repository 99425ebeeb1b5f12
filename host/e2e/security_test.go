package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestTokensAreConfined(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	config := servicesOf(
		serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${path}"}, nil),
		serviceOf(t, "mine", "DOCUMENT_SEND", obj{"targetName": rabbit.Name()}, nil),
		serviceOf(t, "theirs", "DOCUMENT_SEND", obj{"targetName": rabbit.Name()}, nil))
	config["host"] = obj{"clients": []obj{{"token": "client-token", "services": []string{"mine"}}}, "subscribers": []obj{{"token": "reader-token", "selector": "?public//"}}}
	g := start(t, config)
	for _, path := range []string{"public/a", "private/a"} {
		rabbit.Send(queue, &amqp.Message{Value: "v", ApplicationProperties: obj{"path": path}})
	}
	g.awaitPublished("s", 2)
	for _, c := range []struct {
		token, method, path string
		want                int
	}{
		{"client-token", "POST", operation("mine", "send"), 200},
		{"client-token", "POST", operation("theirs", "send"), 403},
		{"client-token", "POST", "/services/mine/pause", 403},
		{"client-token", "GET", "/topics", 403},
		{"reader-token", "GET", "/topics", 200},
		{"reader-token", "GET", "/history?path=public/a", 200},
		{"reader-token", "GET", "/history?path=private/a", 403},
		{"reader-token", "GET", "/services/s/tap", 403},
		{"", "GET", "/topics?token=reader-token", 200},
		{"", "GET", "/topics?token=" + token, 401},
	} {
		request := g.request(c.method, "/api/v1"+c.path, documentsOf())
		if request.Header.Del("Authorization"); c.token != "" {
			request.Header.Set("Authorization", "Bearer "+c.token)
		}
		if code, text := do(request); code != c.want || code == 200 && strings.Contains(string(text), "private") {
			t.Errorf("%+v: %d %s", c, code, text)
		}
	}
}

func TestTheAPIOverTLS(t *testing.T) {
	t.Parallel()
	// Only for its certificate, which is for 127.0.0.1.
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	config := servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": brokertest.NewRabbit(t).Queue("classic")}, nil))
	config["host"] = obj{"tls": obj{"certFile": "cert.pem", "keyFile": "key.pem"}}
	g := newGateway(t, config)
	g.write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}))
	g.write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey))}))
	g.launch()
	g.awaitLog("https://127.0.0.1", 1)
	contains(t, g.cli("status", "--ca", "cert.pem"), "QUEUE_LISTENER")
	code, text := g.try(nil, "status")
	equal(t, "without the certificate", []int{code}, 1)
	contains(t, text, "certificate")
}

func TestSecretsAppearNowhere(t *testing.T) {
	t.Parallel()
	rabbit, dead := brokertest.NewRabbit(t), brokertest.NewProxy(t, brokertest.URL(t))
	dead.Cut()
	secrets := map[string]string{"KEY": "s3cret-key/+1", "INLINE": "s3cret-inline", "PASSWORD": "s3cret\"password", "READER": "s3cret-reader", "MQTT": "s3cret-mqtt"}
	// The endpoint quotes what it was sent, as careless ones do.
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "bad key "+r.Header.Get("X-Api-Key")+" for "+r.URL.String(), http.StatusBadRequest)
	}))
	defer echo.Close()
	sinks := []obj{{"name": "$HTTP", "parameters": obj{"url": echo.URL + "/?key=${env:INLINE}", "headers": obj{"X-Api-Key": "$KEY"}}}}
	queues := []string{rabbit.Queue("classic"), rabbit.Queue("classic"), rabbit.Queue("classic")}
	address := dead.URL[strings.LastIndex(dead.URL, "@")+1:]
	config := servicesOf(
		listenerOn(t, "denied", "q", obj{"connectionUrl": brokertest.URL(t), "username": "nobody", "password": "$PASSWORD"}),
		listenerOn(t, "away", "q", obj{"connectionUrl": "amqp://user:" + secrets["INLINE"] + "@" + address}),
		serviceOf(t, "paused", "QUEUE_LISTENER", obj{"sourceName": queues[0]}, obj{"sinks": sinks}),
		serviceOf(t, "dead", "QUEUE_LISTENER", obj{"sourceName": queues[1]}, obj{"sinks": sinks, "onError": "DEAD_LETTER", "archive": "data/archive"}),
		serviceOf(t, "mqtt", "QUEUE_LISTENER", obj{"sourceName": queues[2]}, obj{"publicationRetries": 0,
			"sinks": []obj{{"name": "$MQTT", "parameters": obj{"url": "mqtt://" + address, "username": "u", "password": "$MQTT"}}}}),
		serviceOf(t, "trigger", "QUEUE_TRIGGER", obj{"sourceName": rabbit.Name(), "replyErrors": true, "replyTo": rabbit.Name()}, obj{"sinks": sinks}))
	config["host"] = obj{"log": obj{"level": "trace"}, "subscribers": []obj{{"token": "$READER", "selector": "a"}}}
	g := newGateway(t, config)
	for name, value := range secrets {
		g.env = append(g.env, name+"="+value)
	}
	g.start()
	trigger := config["services"].([]obj)[5]["config"].(obj)["application"].(obj)
	for _, queue := range append(queues, trigger["sourceName"].(string)) {
		rabbit.Publish(queue, "m")
	}
	contains(t, g.awaitPaused("paused", "APPLICATION_ERROR").Error, "bad key")
	g.awaitPaused("mqtt", "DISCONNECTED")
	g.await("dead", "done", func(s status) bool { return s.Failed == 1 })
	rabbit.AwaitCount(trigger["replyTo"].(string), 1)

	shown := map[string]string{"the error reply": bodies(rabbit.Take(trigger["replyTo"].(string), 1))[0]}
	for _, path := range []string{"/metrics", "/api/v1/services", "/api/v1/connections", "/api/v1/plugins", "/api/v1/hosts", "/api/v1/topics?token=" + secrets["READER"],
		"/api/v1/services/dead/dead-letters", "/api/v1/services/dead/dead-letters/" + g.deadLetters("dead")[0].ID, "/api/v1/services/dead/archive"} {
		_, text := g.call("GET", path, nil)
		shown[path] = string(text)
	}
	for _, verb := range []string{"status", "doctor", "check", "plugins"} {
		_, shown[verb] = g.try(nil, verb, "-c", "sluice.json")
	}
	shown["the dead letter"] = string(must(rabbit.Take(queues[1]+".dlq", 1)[0].MarshalBinary()))
	g.stop()
	shown["the log"] = g.log()
	_ = filepath.WalkDir(g.path("data"), func(path string, entry fs.DirEntry, _ error) error {
		if entry.Name() == "plugins" {
			return filepath.SkipDir
		}
		content, _ := os.ReadFile(path)
		shown[path] = string(content)
		return nil
	})
	for place, text := range shown {
		if i := strings.Index(text, "s3cret"); i >= 0 || strings.Contains(text, token) {
			t.Errorf("%s has a secret: %.200q", place, text[max(i-100, 0):])
		}
	}
}
