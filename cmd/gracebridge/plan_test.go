package main

import (
	"testing"
)

func TestPlan(t *testing.T) {
	f := newFixture(t)
	f.runtime(containerdSocket)
	f.expect(0, "No pods are running", "plan")
	f.expect(2, "expected a positive duration", "plan", "--budget", "0s")

	f.write(configPath, "phases: [{name: a}, {name: b, match: [{selector: 'a in b'}]}]")
	for _, command := range []string{"plan", "status", "report"} {
		f.expect(1, "config.yaml: phases[1].match[0].selector: expected", command)
	}
}
