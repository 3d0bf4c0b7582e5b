package plan

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"pgregory.net/rapid"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/testkit/property"
)

func listedPod(name, source string, graceSeconds int64, labels map[string]string) cri.Pod {
	return cri.Pod{
		PodSandbox: &runtimeapi.PodSandbox{
			Metadata: &runtimeapi.PodSandboxMetadata{Name: name, Uid: name, Namespace: name[:1]},
			Labels:   labels, Annotations: map[string]string{"kubernetes.io/config.source": source},
		},
		Containers: []*runtimeapi.Container{{
			State:       runtimeapi.ContainerState_CONTAINER_RUNNING,
			Annotations: map[string]string{grace.TerminationKey: strconv.FormatInt(graceSeconds, 10)},
		}},
	}
}

func TestDefaultPhases(t *testing.T) {
	etcd := map[string]string{"component": "etcd"}
	pods := Live([]cri.Pod{
		listedPod("web", "api", 600, nil),
		listedPod("hosted-etcd", "api", 30, etcd),
		listedPod("logs", "api", 5, map[string]string{"pod-template-generation": "1"}),
		listedPod("cni", "api", 30, nil),
		listedPod("apiserver", "file", 0, nil),
		listedPod("etcd", "file", 30, etcd),
	}, factsByUID(map[string]Facts{"cni": {DaemonSet: true, Priority: config.SystemCritical + 1000}}))

	var got string
	plan := planner(t, "shutdownGracePeriodCriticalPods: 20s\nlastCall: off").Plan(pods, nil, 100*time.Second, Limits{})
	for _, phase := range plan.Phases {
		got += fmt.Sprintf("%s by %s:", phase.Name, phase.Deadline)
		for _, pod := range phase.Pods {
			got += fmt.Sprintf(" %s %s %t", pod.Name, pod.Allowance, pod.CutShort)
		}
		got += "\n"
	}
	const want = `workloads by 1m8.6s: web 1m8s true hosted-etcd 30s false
late by 1m8.6s:
daemons by 1m14.3s: logs 5s false
critical by 1m34.3s: cni 20s true apiserver 2s false
nfs by 1m34.3s:
storage by 1m34.3s:
network by 1m34.3s:
apiserver by 1m34.3s:
etcd by 1m40s: etcd 5s true
`
	if got != want || time.Duration(plan.Longest) != 100*time.Second {
		t.Errorf("got, with %s at the longest:\n%swant:\n%s", plan.Longest, got, want)
	}
}

func TestAReserveHoldsBackNoMoreThanItsPodsCanUse(t *testing.T) {
	p := planner(t, "phases: [{name: training}, {name: databases, reserve: 5m, match: [{namespace: d}]}]")
	pods := Live([]cri.Pod{listedPod("trainer", "api", 360, nil), listedPod("db", "api", 90, nil)}, factsByUID(nil))
	plan := p.Plan(pods, nil, 8*time.Minute, Limits{})
	// The database can use its 90 s, the minimum after a hook, and the last call.
	if got := fmt.Sprint(plan.Phases[1].Reserve, plan.Phases[0].Pods[0].Allowance, plan.Phases[0].Pods[0].WorstCase, plan.CutShort()); got != "1m42s 6m 2m50s 0" {
		t.Error(got)
	}
}

func TestAPromiseIsTheLeastOfItsLimits(t *testing.T) {
	p := planner(t, "phases: [{name: all}]\nlastCall: off")
	for want, limits := range map[Promise]Limits{
		{25 * time.Minute, ByBudget}:  {ForcedAfter: 30 * time.Minute, Kubelet: []KubeletLevel{{Time: time.Hour}}},
		{9 * time.Minute, BySystemd}:  {ForcedAfter: 10 * time.Minute},
		{20 * time.Second, ByKubelet}: {ForcedAfter: 10 * time.Minute, Kubelet: []KubeletLevel{{Time: 20 * time.Second}}},
	} {
		if got := p.Guarantee(Profile{}, 25*time.Minute, limits); got != want {
			t.Errorf("%+v: got %v", limits, got)
		}
	}
}

func TestPlannerKeepsItsRules(t *testing.T) {
	namespace := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	duration := func(t *rapid.T, most int) time.Duration {
		return time.Duration(rapid.IntRange(0, most).Draw(t, "seconds")) * time.Second
	}
	property.Check(t, func(t *rapid.T) {
		c := config.Default()
		c.Phases = []config.Phase{{Name: "first"}}
		for i := range rapid.IntRange(0, 12).Draw(t, "phases") {
			c.Phases = append(c.Phases, config.Phase{Name: fmt.Sprint(i), Reserve: duration(t, 100), Match: []config.Rule{{Namespace: namespace.Draw(t, "namespace")}}})
		}
		var listed []cri.Pod
		for i := range rapid.IntRange(0, 12).Draw(t, "pods") {
			listed = append(listed, listedPod(fmt.Sprint(namespace.Draw(t, "namespace"), i), "api", rapid.Int64().Draw(t, "grace"), nil))
		}
		budget := duration(t, 600) + time.Second
		planner, err := NewPlanner(c)
		if err != nil {
			t.Fatal(err)
		}
		plan := planner.Plan(Live(listed, factsByUID(nil)), nil, budget, Limits{})

		var promised time.Duration
		for _, phase := range c.Phases {
			promised += phase.Reserve
		}

		placed := map[string]int{}
		var spent time.Duration
		for i, phase := range plan.Phases {
			var longest time.Duration
			for _, pod := range phase.Pods {
				placed[pod.Name]++
				for _, later := range c.Phases[i+1:] {
					if later.Match[0].Namespace == pod.Namespace {
						t.Fatalf("%s is in %s, and not in the later %s", pod.Name, phase.Name, later.Name)
					}
				}
				allowance, asked := time.Duration(pod.Allowance), time.Duration(pod.Asked)
				if allowance < 0 || allowance > max(asked, c.MinGracePeriod) || pod.CutShort != (allowance < asked) {
					t.Fatalf("%+v", pod)
				}
				if promised <= budget && allowance < min(asked, planner.BeforeLastCall(c.Phases[i].Reserve).Truncate(time.Second)) {
					t.Fatalf("%+v has less than its phase's reserve of %s", pod, c.Phases[i].Reserve)
				}
				if sure := planner.Guarantee(Profile{Namespace: pod.Namespace}, budget, Limits{}).Time; allowance < min(asked, sure) || pod.WorstCase > pod.Allowance {
					t.Fatalf("%+v was promised %s", pod, sure)
				}
				longest = max(longest, allowance)
			}
			spent += longest
			if spent > time.Duration(phase.Deadline) || time.Duration(phase.Deadline) > budget {
				t.Fatalf("%s ends at %s, with a deadline of %s and a budget of %s", phase.Name, spent, phase.Deadline, budget)
			}
		}
		for _, pod := range listed {
			if count := placed[pod.GetMetadata().GetName()]; count != 1 {
				t.Fatalf("%s is in %d phases", pod.GetMetadata().GetName(), count)
			}
		}
		if time.Duration(plan.Longest) < spent || time.Duration(plan.Longest) > budget {
			t.Fatalf("the longest is %s, and the allowances add up to %s", plan.Longest, spent)
		}
	})
}

func factsByUID(known map[string]Facts) FactSource {
	return func(pod Ref) (Facts, bool) {
		facts, ok := known[pod.UID]
		return facts, ok
	}
}

func planner(t *testing.T, text string) Planner {
	c, err := config.Parse([]byte(text), config.Detected{})
	if err != nil {
		t.Fatal(err)
	}
	p, err := NewPlanner(c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}
