package notice

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/testkit/fakecloud"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	for name, content := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
}

// pointedAt is the only source of a configuration in these tests that opens a cloud, so that none has the default endpoint.
func pointedAt(t *testing.T, cloud config.Cloud, handler http.HandlerFunc) config.Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c := config.Default()
	c.Notices = config.Notices{Cloud: cloud, Endpoint: config.Origin(server.URL), DrainOnRebalance: true, ApproveAzure: true}
	return c
}

// serving returns the configuration for a cloud that is idle but for these files.
func serving(t *testing.T, cloud config.Cloud, changes map[string]string) (c config.Config, dir string) {
	files, dir := fakecloud.Idle(), t.TempDir()
	maps.Copy(files, changes)
	writeFiles(t, dir, files)
	return pointedAt(t, cloud, fakecloud.Handler(dir)), dir
}

// readAll asks each of the cloud's feeds once.
func readAll(ctx context.Context, c config.Config) (notices []Notice, failures []error) {
	for _, f := range clouds[c.Notices.Cloud].open(c).feeds {
		given, err := f.ask(ctx)
		notices = append(notices, given...)
		if err != nil {
			failures = append(failures, err)
		}
	}
	return notices, failures
}

const (
	awsPath    = "latest/meta-data/"
	googlePath = "computeMetadata/v1/instance/"
)

func TestEachCloudsReplies(t *testing.T) {
	at := time.Date(2090, 1, 9, 8, 7, 6, 0, time.UTC)
	event := func(code, state string) string {
		return fmt.Sprintf(`[{"Code": %q, "State": %q, "EventId": "e-1", "NotBefore": "9 Jan 2090 08:07:06 GMT"}]`, code, state)
	}
	azure := func(kind, from, to string) string {
		return strings.Replace(fakecloud.AzureEvent(kind, at), from, to, 1)
	}
	for _, c := range []struct {
		cloud       config.Cloud
		path, reply string
		want        Notice
	}{
		{config.AWS, fakecloud.AWSSpot, `{"action": "stop", "time": "2090-01-09T08:07:06Z"}`, Notice{ID: "spot", Deadline: at, AtOnce: true}},
		{config.AWS, fakecloud.AWSSpot, `{"action": "terminate", "time": "2090-01-09T08:07:06Z"}`, Notice{ID: "spot", Deadline: at, AtOnce: true, Final: true}},
		{config.AWS, awsPath + "events/maintenance/scheduled", event("system-maintenance", "active"), Notice{ID: "e-1", Deadline: at, Advice: true}},
		{config.AWS, fakecloud.AWSSpot, `{"action": "hibernate", "time": "2090-01-09T08:07:06Z"}`, Notice{}},
		{config.AWS, awsPath + "events/maintenance/scheduled", event("system-reboot", "active"), Notice{ID: "e-1", Deadline: at}},
		{config.AWS, awsPath + "events/maintenance/scheduled", event("system-reboot", "canceled"), Notice{}},
		{config.AWS, awsPath + "events/maintenance/scheduled", event("instance-stop", "completed"), Notice{}},
		{config.AWS, awsPath + "autoscaling/target-lifecycle-state", "Terminated\n", Notice{ID: "auto-scaling", AtOnce: true, Final: true}},
		{config.AWS, awsPath + "autoscaling/target-lifecycle-state", "Warmed:Running", Notice{}},
		{config.AWS, awsPath + "events/recommendations/rebalance", `{"noticeTime": "2020-01-01T00:00:00Z"}`, Notice{ID: "rebalance", AtOnce: true, Advice: true}},

		{config.Google, fakecloud.GooglePreempted, "TRUE", Notice{ID: "preempted", Within: 30 * time.Second, AtOnce: true}},
		{config.Google, googlePath + "maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE", Notice{ID: "maintenance", Within: time.Hour}},
		{config.Google, googlePath + "maintenance-event", "MIGRATE_ON_HOST_MAINTENANCE", Notice{}},
		{config.Google, googlePath + "upcoming-maintenance", `{"windowStartTime": "2090-01-09T08:07:06+00:00"}`, Notice{ID: "upcoming-maintenance", Deadline: at}},
		{config.Google, googlePath + "upcoming-maintenance", `{"window_start_time": "2090-01-09T08:07:06Z"}`, Notice{ID: "upcoming-maintenance", Deadline: at}},
		{config.Google, googlePath + "upcoming-maintenance", `{"error": "no notifications have been received yet"}`, Notice{}},
		{
			config.Google, googlePath + "shutdown-details", `{"stopState": "PENDING_STOP", "maxDuration": "60", "requestTimestamp": "2090-01-09T08:06:06Z"}`,
			Notice{ID: "graceful-shutdown", Deadline: at, AtOnce: true},
		},
		{
			config.Google, googlePath + "shutdown-details", `{"stopState": "PENDING_STOP", "maxDuration": 6, "requestTimestamp": "2090-01-09T08:07:00Z"}`,
			Notice{ID: "graceful-shutdown", Deadline: at, AtOnce: true},
		},
		{config.Google, googlePath + "shutdown-details", `{"stopState": "STOPPING"}`, Notice{ID: "graceful-shutdown", AtOnce: true, Started: true}},
		{config.Google, googlePath + "shutdown-details", `{"stopState": "UNSPECIFIED"}`, Notice{}},

		{config.Azure, fakecloud.AzureEvents, azure("Preempt", "", ""), Notice{ID: "event-1", Deadline: at, AtOnce: true, Approve: true}},
		{config.Azure, fakecloud.AzureEvents, azure("Redeploy", `"vm"`, `"VM"`), Notice{ID: "event-1", Deadline: at, Approve: true}},
		{config.Azure, fakecloud.AzureEvents, azure("Reboot", `"vm"`, `"other", "vm"`), Notice{ID: "event-1", Deadline: at}},
		{config.Azure, fakecloud.AzureEvents, azure("Reboot", `"vm"`, `"vm_2"`), Notice{}},
		{config.Azure, fakecloud.AzureEvents, azure("Terminate", "", ""), Notice{ID: "event-1", Deadline: at, Approve: true, Final: true}},
		{config.Azure, fakecloud.AzureEvents, azure("Freeze", "", ""), Notice{}},
		{config.Azure, fakecloud.AzureEvents, azure("Reboot", "Scheduled", "Started"), Notice{ID: "event-1", Deadline: at, Started: true, Approve: true}},
	} {
		settings, _ := serving(t, c.cloud, map[string]string{c.path: c.reply})
		notices, failures := readAll(t.Context(), settings)
		got := append(notices, Notice{})[0]
		got.Reason, got.Deadline = "", got.Deadline.UTC()
		if got != c.want || len(notices) > 1 || failures != nil {
			t.Errorf("%s: got %+v, %v", c.reply, notices, failures)
		}
	}
}

func TestWhatIsOptInIsOffByDefault(t *testing.T) {
	files := map[string]string{
		awsPath + "events/recommendations/rebalance": `{"noticeTime": "2020-01-01T00:00:00Z"}`,
		fakecloud.AzureEvents:                        fakecloud.AzureEvent("Reboot", time.Now().Add(time.Minute)),
	}
	for cloud, want := range map[config.Cloud]int{config.AWS: 0, config.Azure: 1} {
		c, _ := serving(t, cloud, files)
		defaults := config.Default().Notices
		c.Notices.DrainOnRebalance, c.Notices.ApproveAzure = defaults.DrainOnRebalance, defaults.ApproveAzure
		if notices, _ := readAll(t.Context(), c); len(notices) != want || slices.ContainsFunc(notices, func(n Notice) bool { return n.Approve }) {
			t.Errorf("%s: %+v", cloud, notices)
		}
	}
}

func TestMaintenanceThatMigratesIsNoNotice(t *testing.T) {
	c, _ := serving(t, config.Google, map[string]string{
		googlePath + "upcoming-maintenance": `{"windowStartTime": "2090-01-09T08:07:06Z"}`, googlePath + "scheduling/on-host-maintenance": "MIGRATE",
	})
	if notices, failures := readAll(t.Context(), c); notices != nil || failures != nil {
		t.Error(notices, failures)
	}
}

func TestApprovingAnAzureEvent(t *testing.T) {
	c, dir := serving(t, config.Azure, nil)
	check(t, openAzure(c).approve(t.Context(), "event-1"))
	if posted, _ := os.ReadFile(filepath.Join(dir, fakecloud.Posted)); string(posted) != `{"StartRequests":[{"EventId":"event-1"}]}` {
		t.Errorf("got %s", posted)
	}
}

func TestWhetherTheMachineCanBePreempted(t *testing.T) {
	onDemand := map[string]string{awsPath + "instance-life-cycle": "on-demand", googlePath + "scheduling/preemptible": "FALSE", "metadata/instance/compute/priority": ""}
	for name, cloud := range clouds {
		for want, files := range map[bool]map[string]string{true: nil, false: onDemand} {
			c, _ := serving(t, name, files)
			if got, err := cloud.open(c).preemptible(t.Context()); got != want || err != nil {
				t.Errorf("%s: got %t, %v", name, got, err)
			}
		}
	}
}

func TestABadAnswerIsAFailureAndNoNotice(t *testing.T) {
	notices := map[string]string{
		fakecloud.AWSSpot: `{"action": "stop", "time": "2090-01-09T08:07:06Z"}`, fakecloud.GooglePreempted: "TRUE",
		fakecloud.AzureEvents: fakecloud.AzureEvent("Preempt", time.Now().Add(time.Hour)),
	}
	var redirected atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { redirected.Store(true) }))
	t.Cleanup(elsewhere.Close)
	t.Cleanup(func() {
		if redirected.Load() {
			t.Error("a redirect was followed")
		}
	})
	// Each is given the reply that would have been a notice.
	faults := map[string]func(w http.ResponseWriter, r *http.Request, good string){
		"a web page": func(w http.ResponseWriter, _ *http.Request, _ string) { fmt.Fprint(w, "<html>TRUE</html>") },
		"nothing":    func(http.ResponseWriter, *http.Request, string) {},
		"other JSON": func(w http.ResponseWriter, _ *http.Request, _ string) { fmt.Fprint(w, `{"action": "stop"}`) },
		"half":       func(w http.ResponseWriter, _ *http.Request, good string) { fmt.Fprint(w, good[:len(good)/2]) },
		"throttling": func(w http.ResponseWriter, _ *http.Request, good string) {
			http.Error(w, good, http.StatusTooManyRequests)
		},
		"silence": func(_ http.ResponseWriter, r *http.Request, _ string) { <-r.Context().Done() },
		"too much": func(w http.ResponseWriter, _ *http.Request, good string) {
			_, _ = io.WriteString(w, good+strings.Repeat(" ", maxReplySize))
		},
		"a redirect": func(w http.ResponseWriter, r *http.Request, _ string) {
			http.Redirect(w, r, elsewhere.URL+"/moved", http.StatusTemporaryRedirect)
		},
	}
	for cloud := range clouds {
		for name, fault := range faults {
			t.Run(string(cloud)+"/"+name, func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				writeFiles(t, dir, fakecloud.Idle())
				c := pointedAt(t, cloud, func(w http.ResponseWriter, r *http.Request) {
					switch good, isNotice := notices[r.URL.Path[1:]]; {
					case isNotice:
						fault(w, r, good)
					case r.URL.Path == "/moved":
						redirected.Store(true)
					default:
						fakecloud.Handler(dir)(w, r)
					}
				})
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
				defer cancel()
				if got, err := clouds[cloud].open(c).feeds[0].ask(ctx); got != nil || err == nil {
					t.Errorf("got %+v, %v", got, err)
				}
			})
		}
	}
}

func TestAServerThatHasNoSuchPathsIsNotTakenForIdle(t *testing.T) {
	for cloud := range clouds {
		if _, err := clouds[cloud].open(pointedAt(t, cloud, http.NotFound)).feeds[0].ask(t.Context()); err == nil {
			t.Error(cloud)
		}
	}
}

// Go never uses a proxy for loopback, so this looks at the transport.
func TestNoProxyIsUsed(t *testing.T) {
	transport := newClient(pointedAt(t, config.AWS, http.NotFound)).Transport.(pinned).next.(*http.Transport)
	if transport.Proxy != nil {
		t.Error("the transport may use a proxy")
	}
}

func TestAPowerOffAsksOnce(t *testing.T) {
	paths := config.PathsUnder(t.TempDir())
	c, dir := serving(t, config.Google, nil)
	if n := Imminent(t.Context(), c, paths); n.ID != "" {
		t.Errorf("with no notice: %+v", n)
	}
	writeFiles(t, dir, map[string]string{fakecloud.GooglePreempted: "TRUE"})
	// It has only a second, which a busy machine may miss.
	var n Notice
	for i := 0; i < 30 && n.ID == ""; i++ {
		n = Imminent(t.Context(), c, paths)
	}
	if left := time.Until(n.Deadline); left <= 0 || left > 29*time.Second {
		t.Errorf("got %+v", n)
	}
}
