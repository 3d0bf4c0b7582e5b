//go:build e2e

package integration

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/watch"
)

// fleetWorkloads have no disruption budget. least is how many ready pods each must always have.
var fleetWorkloads = []struct {
	name, kind      string
	replicas, least int
	startup         int32
	hasService      bool
}{
	{"dns", "deployment", 2, 1, 10, true},
	{"single", "deployment", 1, 1, 10, true},
	{"worker", "deployment", 2, 1, 10, false},
	{"quorum", "statefulset", 3, 2, 45, false},
}

// slowToStart is ready that many seconds after it starts, and prefers a node that has no other pod of its workload.
func slowToStart(name string, seconds int32) *corev1.Pod {
	p := pod(name, 30)
	// The port is kubelet's own, which is always open.
	p.Spec.Containers[0].ReadinessProbe = portProbe(10248)
	p.Spec.Containers[0].ReadinessProbe.InitialDelaySeconds = seconds
	apart := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}}
	p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: apart}},
	}}
	return p
}

func (c cluster) runFleetWorkloads() {
	for _, w := range fleetWorkloads {
		if w.kind == "deployment" {
			c.createDeployment(slowToStart(w.name, w.startup))
		} else {
			c.createStatefulSet(slowToStart(w.name, w.startup))
		}
		check(c.t, c.kubectl("scale", w.kind, w.name, fmt.Sprint("--replicas=", w.replicas)).Run())
		if w.hasService {
			c.createService(w.name)
		}
	}
	for _, w := range fleetWorkloads {
		for ready := range w.replicas {
			c.Eventually(w.name+" has another ready pod", func() bool { return c.readyCount(w.name) > ready })
		}
	}
}

func (c cluster) isWhole() bool {
	for _, w := range fleetWorkloads {
		orphan := slices.ContainsFunc(c.pods(w.name), func(p corev1.Pod) bool { return metav1.GetControllerOf(&p) == nil })
		if orphan || len(c.pods(w.name)) != w.replicas || c.readyCount(w.name) != w.replicas {
			return false
		}
	}
	return true
}

// watchPods returns a function that ends the watch. That returns the fewest pods of each app that were ready and not terminating.
func (c cluster) watchPods() func() map[string]int {
	first := must(c.api.CoreV1().Pods("default").List(c.t.Context(), metav1.ListOptions{}))(c.t)
	source := cache.NewListWatchFromClient(c.api.CoreV1().RESTClient(), "pods", "default", fields.Everything())
	changes := must(watch.NewRetryWatcherWithContext(c.t.Context(), first.ResourceVersion, source))(c.t)
	ready, fewest := map[string]map[types.UID]bool{}, map[string]int{}
	take := func(p *corev1.Pod, deleted bool) (app string) {
		if app = p.Labels["app"]; ready[app] == nil {
			ready[app] = map[types.UID]bool{}
		}
		if delete(ready[app], p.UID); !deleted && p.DeletionTimestamp == nil && holds(*p, corev1.PodReady) {
			ready[app][p.UID] = true
		}
		return app
	}
	for _, p := range first.Items {
		app := take(&p, false)
		fewest[app] = len(ready[app])
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		for change := range changes.ResultChan() {
			p, isPod := change.Object.(*corev1.Pod)
			if !isPod {
				c.t.Errorf("the watch of the pods has failed: %v", change.Object)
				return
			}
			app := take(p, change.Type == apiwatch.Deleted)
			fewest[app] = min(fewest[app], len(ready[app]))
		}
	})
	return func() map[string]int {
		changes.Stop()
		watching.Wait()
		return fewest
	}
}

// watchFleet returns a function to call when the reboots have completed. That requires the score, and returns the outcomes.
func (c cluster) watchFleet() func(want int) []bool {
	endPodWatch, endEndpointWatch := c.watchPods(), map[string]func() (int, []string){}
	for _, w := range fleetWorkloads {
		if w.hasService {
			endEndpointWatch[w.name] = c.watchEndpoints(w.name)
		}
	}
	return func(want int) []bool {
		held, whole, fewest := []bool{true}, c.isWhole(), endPodWatch()
		for _, w := range fleetWorkloads {
			if w.hasService {
				endpoints, _ := endEndpointWatch[w.name]()
				fewest[w.name] = min(fewest[w.name], endpoints)
			}
			held = append(held, fewest[w.name] >= w.least)
		}
		held = append(held, whole)
		if score := len(slices.DeleteFunc(slices.Clone(held), func(holds bool) bool { return !holds })); score != want {
			c.t.Errorf("%d outcomes hold, want %d: %v; the fewest ready pods were %v", score, want, held, fewest)
		}
		return held
	}
}

// TestFleetScoreboard logs the output that the manual shows.
func TestFleetScoreboard(t *testing.T) {
	t.Parallel()
	board := scoreboard{rows: []string{"one run of the command completes"}}
	for _, w := range fleetWorkloads {
		board.rows = append(board.rows, fmt.Sprintf("%s always has %d ready", w.name, w.least))
	}
	board.rows = append(board.rows, "every workload is whole at the end")
	defer board.print()
	for _, way := range []struct {
		name   string
		reboot func(pair) time.Duration
		score  int
	}{
		{"gracebridge", func(p pair) time.Duration {
			p[0].show(0, "reboot", "-l", corev1.LabelOSStable+"=linux", "--dry-run")
			return p.reboot(func(cluster) {})
		}, 6},
		// This column shows that the rows can fail.
		{"script", func(p pair) time.Duration { return p.script(func() bool { return true }) }, 1},
	} {
		t.Run(way.name, func(t *testing.T) {
			if way.name != "gracebridge" {
				long(t)
			}
			p := newPair(t, "")
			c := p[0]
			c.runFleetWorkloads()
			p.waitUntilFit()
			score := c.watchFleet()
			// Either way of rebooting ends the test if it does not complete.
			t.Log("the reboots took", way.reboot(p).Round(time.Second))
			held := score(way.score)
			board.add(way.name, held)
		})
	}
}
