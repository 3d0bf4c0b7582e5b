package doctor

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/term"
)

// Condition returns the Node's condition. It goes by the checks that can fail, as doctor's exit status does.
//
// Its message is the check's fix and not its finding. A finding may name pods, and then every rollout would change it.
func Condition(facts Facts) nodeapi.Verdict {
	verdict := nodeapi.Verdict{Status: corev1.ConditionTrue, Reason: nodeapi.ProtectedReason, Message: "A shutdown would drain the node."}
	for _, c := range checks {
		if c.verdict != Fail {
			continue
		}
		switch finding, err := c.run(facts); {
		case finding != "":
			return nodeapi.Verdict{Status: corev1.ConditionFalse, Reason: c.code, Message: c.fix}
		case err != nil && verdict.Status == corev1.ConditionTrue:
			message := fmt.Sprintf("The check could not be made: %.256s", term.Clean(err.Error()))
			verdict = nodeapi.Verdict{Status: corev1.ConditionUnknown, Reason: c.code, Message: message}
		}
	}
	return verdict
}
