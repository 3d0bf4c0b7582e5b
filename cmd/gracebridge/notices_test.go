package main

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/term"
)

func TestABadDeadlineIsWrongUsage(t *testing.T) {
	for text, want := range map[string]string{"soon": "expected a duration such as 5m", "90": "expected", "-1s": "has passed", "2020-01-01T00:00:00Z": "has passed"} {
		if err := new(deadline).Set(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
	for _, text := range []string{"1h", time.Now().Add(time.Hour).In(time.FixedZone("", 7200)).Format(time.RFC3339)} {
		var d deadline
		check(t, d.Set(text))
		if time.Until(d.Time).Round(10*time.Minute) != time.Hour {
			t.Errorf("%s: %s", text, d.String())
		}
	}
	if new(term.Reason).Set(strings.Repeat("a", 257)) == nil || new(term.Reason).Set("\xff") == nil {
		t.Error("a bad reason was taken")
	}
}

func TestDoctorAdvisesNoticesInACloud(t *testing.T) {
	f := newFixture(t)
	f.write("sys/class/dmi/id/product_name", "Google Compute Engine\n")
	f.expect(1, "Warn notices-off\n  this machine is on Google Cloud", "doctor")
	f.write(configPath, "{notices: auto, noticeEndpoint: 'http://127.0.0.1:1'}")
	f.expect(1, "Google Cloud can preempt this machine, and may cut the power 30s after its warning.", "doctor")
	f.write(configPath, "noticeEndpoint: 127.0.0.1:1338")
	f.expect(1, "line 1: noticeEndpoint: expected a URL with no path", "doctor")
}

func TestAFailingMetadataServiceShows(t *testing.T) {
	f := newFixture(t)
	f.runtime(containerdSocket)
	rubbish := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<\x1b[31m>") }))
	defer rubbish.Close()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, free.Close())
	f.write(configPath, "{notices: azure, noticeEndpoint: '"+rubbish.URL+"'}")
	daemon := f.serve("--metrics-address", free.Addr().String())
	var metrics []byte
	for giveUp := time.Now().Add(time.Minute); !strings.Contains(string(metrics), "gracebridge_notice_service_failing 1"); time.Sleep(20 * time.Millisecond) {
		response, err := http.Get("http://" + free.Addr().String() + "/metrics")
		check(t, err)
		metrics, _ = io.ReadAll(response.Body)
		_ = response.Body.Close()
		if time.Now().After(giveUp) {
			t.Fatalf("%s", metrics)
		}
	}
	f.expect(1, `cannot understand the reply "<\x1b[31m>"`, "doctor")
	if log := daemon.stop(); strings.Count(log, "metadata service is failing") != 1 {
		t.Error(log)
	}
}
