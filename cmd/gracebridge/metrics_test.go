package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestMetricsAndHealth(t *testing.T) {
	f := newFixture(t)
	check(t, os.CopyFS(f.path("var/lib/gracebridge/reports"), os.DirFS("../../internal/report/testdata")))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	address := listener.Addr().String()
	args := []string{"--listen", f.path("proxy.sock"), "--runtime-endpoint", f.path(containerdSocket), "--metrics-address", address}
	if log := f.serve(args...).stop(); !strings.Contains(log, "Cannot serve metrics") {
		t.Errorf("with the port taken:\n%s", log)
	}
	check(t, listener.Close())

	f.serve(args...)
	get := func(path string, status int) string {
		t.Helper()
		response, err := http.Get("http://" + address + path)
		check(t, err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != status {
			t.Errorf("%s: %s: %s", path, response.Status, body)
		}
		return string(body)
	}
	get("/healthz", http.StatusOK)
	get("/readyz", http.StatusServiceUnavailable)

	f.runtime(containerdSocket)
	client := f.dialProxy()
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if _, err := client.Version(t.Context(), &runtimeapi.VersionRequest{}); err == nil || time.Now().After(giveUp) {
			break
		}
	}
	get("/readyz", http.StatusOK)
	_ = client.Conn.Invoke(t.Context(), "/chosen.by/AClient", &runtimeapi.VersionRequest{}, &runtimeapi.VersionResponse{})

	metrics := get("/metrics", http.StatusOK)
	for _, want := range []string{
		`gracebridge_proxy_calls_total{code="Unimplemented",method="other"} 1`,
		`gracebridge_last_drain_containers{outcome="Killed"} 1`,
		"gracebridge_last_drain_success 0",
		"gracebridge_config_valid 1",
	} {
		if !strings.Contains(metrics, want) {
			t.Errorf("no %s in:\n%s", want, metrics)
		}
	}
}
