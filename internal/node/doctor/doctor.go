// Package doctor says what would go wrong at a node's next shutdown.
package doctor

import (
	"fmt"
	"slices"

	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/plan"
)

// Verdict is what a check found.
type Verdict string

// The verdicts. Only Fail means that the node is not protected.
const (
	Pass Verdict = "Pass"
	Warn Verdict = "Warn"
	Fail Verdict = "Fail"
	// Unknown is a check whose facts could not be had.
	Unknown Verdict = "Unknown"
)

// Result is the outcome of one check, with the fix to suggest if it failed.
type Result struct {
	// Code never changes, and has an entry in docs/troubleshooting.md.
	Code    string  `json:"code"`
	Verdict Verdict `json:"verdict"`
	Finding string  `json:"finding,omitempty"`
	Fix     string  `json:"fix,omitempty"`
}

// check's run returns "" if all is well, and an error if it cannot tell.
type check struct {
	code    string
	verdict Verdict
	run     func(Facts) (string, error)
	fix     string
}

// Judge runs every check, whatever the others find.
func Judge(facts Facts) []Result {
	results := make([]Result, len(checks))
	for i, c := range checks {
		switch finding, err := c.run(facts); {
		case finding != "":
			results[i] = Result{c.code, c.verdict, finding, c.fix}
		case err != nil:
			results[i] = Result{Code: c.code, Verdict: Unknown, Finding: err.Error()}
		default:
			results[i] = Result{Code: c.code, Verdict: Pass}
		}
	}
	return results
}

// Diagnosis is all that doctor has to say.
type Diagnosis struct {
	Protected bool `json:"protected"`
	// ProtectedAfterReload is set if the node lacks only a reload of systemd, which liveReload forbids.
	ProtectedAfterReload bool `json:"protectedAfterReload"`
	// PodsCutShort counts the running pods that would get less time than they ask for.
	PodsCutShort int           `json:"podsCutShort"`
	Platform     plan.Platform `json:"platform,omitzero"`
	Checks       []Result      `json:"checks"`
}

// Diagnose runs the checks, and sums them up.
func Diagnose(facts Facts) Diagnosis {
	results := Judge(facts)
	d := Diagnosis{Protected: Protected(results), PodsCutShort: facts.Pods.Value.Plan.CutShort(), Platform: facts.Platform, Checks: results}
	d.ProtectedAfterReload = !d.Protected && !facts.MayReload && Protected(Judge(afterReload(facts)))
	return d
}

// afterReload returns the facts as they will be once systemd has read the files that are in place.
func afterReload(f Facts) Facts {
	pending := func(c survey.Container) bool { return c.State == survey.PendingReload }
	f.Containers.Value = slices.DeleteFunc(slices.Clone(f.Containers.Value), pending)
	if f.Units.Value.DrainOutdated {
		f.Units.Value.DrainLacks = nil
	}
	return f
}

// Conclusion is doctor's last sentence. It calls the node protected, and no more, only if every check has passed.
func (d Diagnosis) Conclusion() (string, Verdict) {
	switch {
	case d.ProtectedAfterReload:
		return "The node is protected from the next boot or reload.", Warn
	case !d.Protected:
		return "The node is not protected.", Fail
	case d.PodsCutShort > 0:
		return fmt.Sprintf("The node is protected, but a shutdown would cut short %d of its pods.", d.PodsCutShort), Warn
	case slices.ContainsFunc(d.Checks, func(r Result) bool { return r.Verdict != Pass }):
		return "The node is protected, but see the warnings above.", Warn
	default:
		return "The node is protected.", Pass
	}
}

// Protected reports whether every check that could fail has passed.
func Protected(results []Result) bool {
	return !slices.ContainsFunc(checks, func(c check) bool {
		return c.verdict == Fail && !slices.Contains(results, Result{Code: c.code, Verdict: Pass})
	})
}
