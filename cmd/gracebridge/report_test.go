package main

import (
	"os"
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	f := newFixture(t)
	f.expect(1, "has not been drained", "report")
	check(t, os.CopyFS(f.path("var/lib/gracebridge/reports"), os.DirFS("../../internal/report/testdata")))

	const want = `2026-12-25T06:00:00Z  shutdown reboot
Interrupted after 40s of 25m: 1 of 2 pods stopped; containers: 0 finished, 1 killed, 1 interrupted

PHASE      POD              CONTAINER  ALLOWED  TOOK   TIMELINE          RESULT
workloads  ml/trainer       main       30s      30.1s  ░░░░████████····  Killed (137)
daemons    kube-system/cni  agent      30s      0s     ············█···  Interrupted

a note
ml/trainer main: preStop Failed exit status 1: \x1b[2Jgone
`
	f.expect(0, want, "report")
	f.expect(0, `"outcome": "Interrupted"`, "report", "20261225-060000-abcd", "-o", "json")

	f.write("var/lib/gracebridge/reports/00000002-cut.json", `{"formatVersion":1,"id":"cu`)
	f.expect(1, "00000002-cut.json: damaged report", "report")
	if out := f.expect(1, "damaged report", "report", "--list"); !strings.Contains(out, "20261225-060000-abcd  shutdown") {
		t.Errorf("a damaged report hid a whole one:\n%s", out)
	}
}

func TestTheTimelineShowsTheHandOver(t *testing.T) {
	f := newFixture(t)
	f.write("var/lib/gracebridge/reports/00000001-a.json", `{"formatVersion": 1, "id": "a", "outcome": "Completed", "tookSeconds": 80, "pods": [{
		"namespace": "ns", "name": "db", "phase": "workloads", "stopped": true,
		"eviction": {"beganSeconds": 0, "refusal": "the budget is spent", "acceptedSeconds": 20, "deleted": true},
		"containers": [{"name": "main", "beganSeconds": 20, "allowanceSeconds": 30, "tookSeconds": 20, "outcome": "Finished"}],
		"attachments": [{"volume": "data", "freeSeconds": 60}, {"volume": "logs"}]}]}`)
	f.expect(0, `PHASE      POD    CONTAINER      ALLOWED  TOOK  TIMELINE          RESULT
workloads  ns/db  (eviction)              20s   ▒▒▒▒············  deleted at 20s
workloads  ns/db  main           30s      20s   ····████········  Finished
workloads  ns/db  (volume data)           20s   ········▒▒▒▒····  free at 1m
workloads  ns/db  (volume logs)                 ········▒▒▒▒▒▒▒▒  not released

ns/db: deleted at 20s, because its eviction was still refused after 20s: the budget is spent
`, "report")
}
