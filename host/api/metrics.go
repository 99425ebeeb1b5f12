package api

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice-gateway/sluice/host/service"
)

// metric is one family of samples.
type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func counter(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("sluice_"+name+"_total", help, labels, nil), prometheus.CounterValue}
}

func gauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("sluice_"+name, help, labels, nil), prometheus.GaugeValue}
}

var (
	received    = counter("messages_received", "Messages taken from the broker, not counting redeliveries.", "service")
	published   = counter("messages_published", "Messages that reached their topic and every sink.", "service")
	failed      = counter("messages_failed", "Messages that went to the error policy.", "service")
	skipped     = counter("messages_skipped", "Messages that a selector or converter left out.", "service")
	redelivered = counter("messages_redelivered", "Messages that came again after this host had returned them.", "service")
	outdated    = counter("messages_outdated", "Published messages whose topic kept a newer value.", "service")
	returned    = gauge("messages_returned", "Messages returned to the broker that have yet to come again.", "service")
	holding     = gauge("service_held_seconds", "How long the service has been paused or held on one message, or 0.", "service")
	inFlight    = gauge("messages_in_flight", "Messages taken and not yet settled.", "service")
	active      = gauge("service_active", "1 unless the service is paused.", "service", "type")
	paused      = gauge("service_paused", "1 while the service is paused for this reason.", "service", "reason")
	standby     = gauge("service_standby", "1 while another host runs the service.", "service")
	connected   = gauge("connection_up", "1 while the broker connection is open.", "connection")
	connects    = counter("connection_connects", "Times the broker connection was opened.", "connection")
	running     = gauge("plugin_running", "1 while the plugin has a process.", "plugin")
	faulty      = gauge("plugin_faulty", "1 while the plugin or its replacement has an error.", "plugin")
	restarts    = counter("plugin_restarts", "Times the plugin's process was replaced after a crash or hang.", "plugin")
	topicsCount = gauge("topics", "Topics in the store.")
)

var pauseReasons = []string{service.Requested, service.Disconnected, service.ApplicationError}

func (s *Server) metrics() func(call) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		s.Services.Latency(), collector(s.collect),
	)
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	return func(c call) error {
		handler.ServeHTTP(c.w, c.Request)
		return nil
	}
}

// collector reads the host's own counts at scrape time, so that metrics cost the hot path nothing.
type collector func(emit func(m metric, value float64, labels ...string))

// Describe names nothing, because what there is to collect changes with the configuration.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c collector) Collect(out chan<- prometheus.Metric) {
	c(func(m metric, value float64, labels ...string) {
		// A label that is not UTF-8, as a file name can be, loses its sample and no more.
		if sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...); err == nil {
			out <- sample
		}
	})
}

func (s *Server) collect(emit func(metric, float64, ...string)) {
	for _, status := range s.Services.List() {
		name := status.Name
		emit(received, float64(status.Received), name)
		emit(published, float64(status.Published), name)
		emit(failed, float64(status.Failed-status.Halted), name) // a counter must not go down if that one succeeds
		emit(skipped, float64(status.Skipped), name)
		emit(redelivered, float64(status.Redelivered), name)
		emit(outdated, float64(status.Outdated), name)
		emit(returned, float64(status.Returned+status.Halted), name)
		emit(holding, heldSeconds(status), name)
		emit(inFlight, float64(status.InFlight), name)
		emit(active, oneIf(len(status.PauseReasons) == 0), name, status.Type)
		emit(standby, oneIf(status.Standby), name)
		for _, reason := range pauseReasons {
			emit(paused, oneIf(slices.Contains(status.PauseReasons, reason)), name, reason)
		}
	}
	for _, connection := range s.Services.Connections() {
		emit(connected, oneIf(connection.Connected), connection.Name)
		emit(connects, float64(connection.Connects), connection.Name)
	}
	for _, binary := range s.Plugins.Binaries() {
		emit(running, oneIf(binary.Running), binary.Path)
		emit(faulty, oneIf(binary.Error != ""), binary.Path)
		emit(restarts, float64(binary.Restarts), binary.Path)
	}
	emit(topicsCount, float64(s.Topics.Count()))
}

func heldSeconds(status service.Status) float64 {
	if status.Held == nil || status.Held.Since.IsZero() {
		return 0
	}
	return time.Since(status.Held.Since).Seconds()
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
