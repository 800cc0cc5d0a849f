package server

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/host-authority/host-authority/internal/core/gate"
)

// observer is told how each unary call ended: verdict is "ok" or an error code.
type observer func(method, verdict string, took time.Duration)

// serveMetrics returns a nil observer while metrics are off. Every label's
// values come from a fixed set, so none can name a vehicle or a chat.
func (a *Authority) serveMetrics(ctx context.Context) (observer, error) {
	if a.core.Settings.MetricsAddr == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", a.core.Settings.MetricsAddr)
	if err != nil {
		return nil, fmt.Errorf("AUTHORITY_METRICS_ADDR: %w", err)
	}
	labels := []string{"rpc", "verdict"}
	calls := prometheus.NewCounterVec(
		prometheus.CounterOpts{Name: "authority_calls_total", Help: "Calls that were answered."}, labels)
	seconds := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "authority_call_seconds", Help: "Time from a call to its answer.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 12),
	}, labels)
	registry := prometheus.NewRegistry()
	registry.MustRegister(calls, seconds, prometheus.CollectorFunc(a.collectGauges),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// A request past MaxRequestsInFlight gets HTTP 503.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.core.Logger.Error("metrics are no longer served", "error", err)
		}
	}()
	a.core.Logger.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return func(method, verdict string, took time.Duration) {
		calls.WithLabelValues(method, verdict).Inc()
		seconds.WithLabelValues(method, verdict).Observe(took.Seconds())
	}, nil
}

// collectGauges shows a count that cannot be read as NaN, never as zero.
func (a *Authority) collectGauges(metrics chan<- prometheus.Metric) {
	bridges := gate.Gauge{Name: "bridges", Help: "Bridges that are attached.", Value: len(a.bridges.attached())}
	for _, health := range append(each(a.powers, gate.Power.Health), gate.Health{Gauges: []gate.Gauge{bridges}}) {
		for _, gauge := range health.Gauges {
			value := float64(gauge.Value)
			if health.Unreadable != nil {
				value = math.NaN()
			}
			description := prometheus.NewDesc("authority_"+gauge.Name, gauge.Help, nil, nil)
			metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value)
		}
	}
}
