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
	"golang.org/x/sync/errgroup"
)

// observer is told how each unary call ended: verdict is "ok" or an error code.
type observer func(method, verdict string, took time.Duration)

// serveMetrics returns a nil observer while metrics are off. Every label's
// values come from a fixed set, so none can name a vehicle or a chat.
func (a *Authority) serveMetrics(ctx context.Context, serving *errgroup.Group) (observer, error) {
	if a.core.Settings.MetricsAddr == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", a.core.Settings.MetricsAddr)
	if err != nil {
		return nil, fmt.Errorf("AUTHORITY_METRICS_ADDR: %w", err)
	}
	labels := []string{"rpc", "verdict"}
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "authority_calls_total", Help: "Calls that were answered."}, labels)
	seconds := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "authority_call_seconds", Help: "Time from a call to its answer.", Buckets: prometheus.ExponentialBuckets(0.0001, 4, 12),
	}, labels)
	registry := prometheus.NewRegistry()
	registry.MustRegister(calls, seconds, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		gauge("authority_queue_depth", "Tessie requests under way.", func() (int, error) { return a.tessie.QueueDepth(), nil }),
		gauge("authority_pending_approvals", "Harness runs that wait for the owner.", func() (int, error) { return a.harnesses.PendingApprovals(), nil }),
		gauge("authority_uncertain_commands", "Controls that wait for the owner's finding.", func() (int, error) {
			unresolved, err := a.tessie.Unresolved()
			return len(unresolved), err
		}),
		gauge("authority_due_tasks", "Tasks that wait for a runner.", func() (int, error) {
			summary, err := a.tasks.Summary()
			return summary.Due, err
		}),
		gauge("authority_bridges", "Bridges that are attached.", func() (int, error) { return len(a.bridges.attached()), nil }))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	serving.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	a.core.Logger.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return func(method, verdict string, took time.Duration) {
		calls.WithLabelValues(method, verdict).Inc()
		seconds.WithLabelValues(method, verdict).Observe(took.Seconds())
	}, nil
}

// gauge shows a count that cannot be read as NaN, never as zero.
func gauge(name, help string, count func() (int, error)) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		n, err := count()
		if err != nil {
			return math.NaN()
		}
		return float64(n)
	})
}
