package cri_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/testkit/fakeruntime"
)

// The fake clock stands still during I/O, so this measures only the client's backoff.
func TestServiceResumesWithinASecondOfTheRuntimesReturn(t *testing.T) {
	dir, err := os.MkdirTemp("", "cri")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)

	for _, absence := range []time.Duration{0, 7 * time.Second, 5 * time.Minute} {
		endpoint := cri.Endpoint(filepath.Join(dir, absence.String()))
		// The runtime must be outside the bubble, whose clock a listener would stop.
		comeBack, back := make(chan struct{}, 1), make(chan error)
		go func() {
			<-comeBack
			stop, err := fakeruntime.Serve(endpoint, &fakeruntime.Runtime{})
			if err == nil {
				t.Cleanup(stop)
			}
			back <- err
		}()

		synctest.Test(t, func(t *testing.T) {
			client, err := cri.Dial(endpoint)
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			if _, err := client.Version(t.Context(), &runtimeapi.VersionRequest{}); status.Code(err) != codes.Unavailable {
				t.Errorf("with the runtime absent: got %v", err)
			}
			time.Sleep(absence)
			comeBack <- struct{}{}
			if err := <-back; err != nil {
				t.Fatal(err)
			}
			returned := time.Now()
			if _, err := client.Version(t.Context(), &runtimeapi.VersionRequest{}, grpc.WaitForReady(true)); err != nil || time.Since(returned) > time.Second {
				t.Errorf("absent for %s: served %s after its return, %v", absence, time.Since(returned), err)
			}
		})
	}
}
