package nodeapi

import (
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/testkit/stores"
)

func opensWhole[T any](t *testing.T, release, name string, read func(metav1.ObjectMeta) (T, error)) {
	t.Helper()
	stored, err := os.ReadFile("testdata/" + release + "/" + name + ".json")
	if err != nil {
		t.Fatal(err)
	}
	value, err := read(metav1.ObjectMeta{Annotations: map[string]string{"gracebridge.io/" + name: string(stored)}})
	if err != nil {
		t.Fatalf("%s of %s: %v", name, release, err)
	}
	stores.RequireKept(t, stored, value)
}

func onNode[T any](read func(*corev1.Node) (T, error)) func(metav1.ObjectMeta) (T, error) {
	return func(meta metav1.ObjectMeta) (T, error) { return read(&corev1.Node{ObjectMeta: meta}) }
}

// Each folder in testdata has the annotations of the release that it is named after, with every field set.
func TestEveryFieldOfEveryReleasesAnnotationsIsKept(t *testing.T) {
	for _, release := range []string{"48c8950", "803c54c"} {
		opensWhole(t, release, "plan", onNode(SummaryOf))
		opensWhole(t, release, "last-drain", onNode(ResultOf))
	}
	opensWhole(t, "803c54c", "service", onNode(AvailabilityOf))
	opensWhole(t, "803c54c", "request", func(meta metav1.ObjectMeta) (Request, error) {
		return ParseRequest(meta.Annotations[RequestAnnotation])
	})
	opensWhole(t, "803c54c", "faults", func(meta metav1.ObjectMeta) (Faults, error) {
		return FaultsOf(&corev1.Pod{ObjectMeta: meta}), nil
	})
}
