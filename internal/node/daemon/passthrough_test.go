package daemon

import "testing"

func TestAnnotationsPassOnlyIfEveryHandlerAllowsThemAll(t *testing.T) {
	const all, one = `{"ContainerAnnotations": ["org.systemd.property.*"]}`, `{"ContainerAnnotations": ["org.systemd.property.TimeoutStopUSec"]}`
	for handlers, want := range map[string]bool{`"runc": ` + all: true, `"runc": ` + one: false, `"runc": ` + all + `, "kata": {}`: false, "": false} {
		if got := allowsOurAnnotations(`{"containerd": {"runtimes": {` + handlers + `}}}`); got != want {
			t.Errorf("%s: got %t, want %t", handlers, got, want)
		}
	}
}
