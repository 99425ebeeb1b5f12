package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice-gateway/sluice/sdk"
)

type httpParameters struct {
	URL            sdk.Secret            `json:"url" jsonschema:"required" jsonschema_description:"An http or https URL. Its path and query may have ${name} placeholders, whose values are percent-encoded."`
	Method         string                `json:"method" jsonschema:"enum=POST,enum=PUT,enum=PATCH,enum=DELETE,enum=GET,default=POST" jsonschema_description:"The method. GET sends no body."`
	Headers        map[string]sdk.Secret `json:"headers" jsonschema_description:"Further headers. Values may have placeholders, whose control characters are percent-encoded."`
	TimeoutMs      int64                 `json:"timeoutMs" jsonschema:"default=30000,minimum=1" jsonschema_description:"How long a request may take. Passing it is an outage."`
	OutageStatuses []int                 `json:"outageStatuses" jsonschema_description:"The statuses that hold the message for another try, as a timeout or a lost connection does. With one of them, Retry-After stops all requests for up to an hour. Left out, they are 401, 403, 407, 408, 425, 429, and 501 to 599. Any other outside 2xx fails the message. 500 is tried a few times first, as are redirects, 404, 405 and 410 if the url has no placeholders."`
	Overlap        int                   `json:"overlap" jsonschema:"default=1,minimum=1" jsonschema_description:"How many requests may be under way at once. Above 1 they can arrive in any order. At 1, each consumer or execution has one."`
	TLS            tlsParameters         `json:"tls" jsonschema_description:"Settings for https."`
}

type httpSink struct {
	httpParameters
	url     sdk.Template
	headers map[string]sdk.Template
	client  *http.Client
	slots   chan struct{}
	limit   int
	wait    requestedWait
	// outages holds the first outage that each batch of overlapped requests has met.
	outages batches[atomic.Pointer[error]]
}

func newHTTP(_ context.Context, p httpParameters) (*httpSink, error) {
	s := &httpSink{httpParameters: p, headers: map[string]sdk.Template{}, slots: make(chan struct{}, max(p.Overlap, 1)), limit: sdk.HostLimits().MessageBytes}
	// None of these errors quotes a value: any of them may hold a secret.
	fixed, _, templated := strings.Cut(string(p.URL), "${")
	base, err := url.Parse(fixed)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" || templated && base.Path == "" && !strings.Contains(fixed, "?") {
		return nil, errors.New("url: write http://HOST/PATH or https://HOST/PATH, with placeholders only in the path and query")
	}
	if s.url, err = sdk.ParseTemplate(string(p.URL)); err != nil {
		return nil, errors.New("url: a placeholder is unfinished: write ${name}")
	}
	for name, value := range p.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(string(value)) {
			return nil, fmt.Errorf("headers: %.40q has a character that HTTP does not allow, in its name or its value", name)
		}
		if strings.EqualFold(name, "Host") && strings.Contains(string(value), "${") {
			return nil, errors.New("headers: Host cannot have placeholders")
		}
		if s.headers[name], err = sdk.ParseTemplate(string(value)); err != nil {
			return nil, fmt.Errorf("headers: a placeholder in %s is unfinished: write ${name}", name)
		}
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = transport.MaxIdleConns
	if transport.TLSClientConfig, err = p.TLS.config(base.Scheme == "https"); err != nil {
		return nil, err
	}
	// A redirect would drop the body, or carry it and the headers to another host.
	s.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return s, nil
}

func (s *httpSink) Write(ctx context.Context, m *sdk.Message) error {
	request, err := s.request(ctx, m)
	if err != nil {
		return err
	}
	if s.Overlap <= 1 {
		return s.exchange(request, m)
	}
	return s.start(ctx, request, m)
}

// start makes the request in the background once a slot is free, unless its batch has met an outage by then.
func (s *httpSink) start(ctx context.Context, request *http.Request, m *sdk.Message) error {
	outage, finish := s.outages.join(ctx)
	s.slots <- struct{}{}
	if err := outage.Load(); err != nil {
		<-s.slots
		return *err
	}
	outcome := make(chan error, 1)
	go func() {
		err := s.exchange(request, m)
		if sdk.IsPassing(err) {
			outage.CompareAndSwap(nil, &err)
		}
		<-s.slots
		outcome <- err
	}()
	m.Confirm(func(context.Context) error {
		finish()
		return <-outcome
	})
	return nil
}

func (s *httpSink) request(ctx context.Context, m *sdk.Message) (*http.Request, error) {
	address, err := s.url.Fill(m, escapeForURL)
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	var body io.Reader
	if s.Method != http.MethodGet {
		body = bytes.NewReader(m.Body)
	}
	request, err := http.NewRequestWithContext(ctx, s.Method, address, body)
	if err != nil {
		return nil, errors.New("url: it is not a valid URL once it is filled in")
	}
	// Escaping cannot hide these from a server.
	if slices.ContainsFunc(strings.Split(request.URL.Path, "/"), func(level string) bool { return level == "." || level == ".." }) {
		return nil, errors.New("url: its path has a level . or .. once it is filled in")
	}
	request.Header.Set("User-Agent", "sluice")
	if key := m.Lookup(sdk.MessageKey).Format(); key != "" {
		request.Header.Set("Idempotency-Key", escapeForHeader(key))
	}
	if body != nil {
		request.Header.Set("Content-Type", escapeForHeader(contentTypeOf(m)))
		if encoding := m.Fields()["contentEncoding"].Format(); m.Type == sdk.Binary && (encoding == "gzip" || encoding == "zstd") {
			request.Header.Set("Content-Encoding", encoding)
		}
	}
	for name, template := range s.headers {
		value, err := template.Fill(m, escapeForHeader)
		if err != nil {
			return nil, fmt.Errorf("the header %s: %w", name, err)
		}
		request.Header.Set(name, value)
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	return request, nil
}

// escapeForURL is right for both a path and a query.
func escapeForURL(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

func escapeForHeader(s string) string {
	var out strings.Builder
	for _, b := range []byte(s) {
		if b < ' ' || b == 0x7f {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

// exchange makes the request, and sets m's result.
func (s *httpSink) exchange(request *http.Request, m *sdk.Message) error {
	if err := s.wait.remaining(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(request.Context(), sdk.Milliseconds(s.TimeoutMs))
	defer cancel()
	response, err := s.client.Do(request.WithContext(ctx))
	answer, host := output{limit: s.limit}, request.URL.Host
	if err == nil {
		defer response.Body.Close()
		if s.isOutage(response.StatusCode) {
			// The wait begins before the body is read, which may be slow. Reading it lets the connection be used again.
			outage := s.wait.begin(response.Header, fmt.Errorf("%s answered %s", host, response.Status))
			_, _ = io.Copy(&answer, response.Body)
			return outage
		}
		_, err = io.Copy(&answer, response.Body)
	} else if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // without the URL
	}
	switch {
	case response != nil && response.StatusCode/100 != 2:
		err = fmt.Errorf("%s answered %s: %.300q", host, response.Status, bytes.TrimSpace(answer.body))
		if s.isUncertain(response.StatusCode) {
			return sdk.Uncertain(err)
		}
		return err
	case answer.err != nil:
		return answer.err
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return sdk.Passing(fmt.Errorf("%s did not answer within %d ms (timeoutMs)", host, s.TimeoutMs))
	case err != nil:
		return sdk.Passing(fmt.Errorf("no connection to %s: %w", host, err))
	}
	m.SetResult(result(answer.body, response.Header.Get("Content-Type")))
	return nil
}

func (s *httpSink) Close() error {
	s.client.CloseIdleConnections()
	return nil
}
