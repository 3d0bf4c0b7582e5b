package cri

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestErrorsAreInPlainWordsAndKeepTheirCode(t *testing.T) {
	client, err := Dial("/no/such.sock")
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, unreachable := client.Version(t.Context(), &runtimeapi.VersionRequest{})
	for _, c := range []struct {
		err  error
		code codes.Code
		want string
	}{
		{unreachable, codes.Unavailable, "cannot connect to /no/such.sock: no such file or directory"},
		{callError{status.New(codes.DeadlineExceeded, "context deadline exceeded")}, codes.DeadlineExceeded, "the runtime did not answer in time"},
		{callError{status.New(codes.Unknown, "failed to stop: rpc error: code = NotFound desc = no task")}, codes.Unknown, "failed to stop: no task"},
	} {
		if status.Code(c.err) != c.code || c.err.Error() != c.want {
			t.Errorf("got %s: %v", status.Code(c.err), c.err)
		}
	}
}
