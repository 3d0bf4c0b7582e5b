package worker

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/config"
)

func TestAFailedPostNeverNamesTheURL(t *testing.T) {
	hangs := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		<-r.Context().Done()
	}))
	redirects, untrusted, gone := httptest.NewServer(http.RedirectHandler("/hunter2", http.StatusFound)), httptest.NewTLSServer(nil), httptest.NewServer(nil)
	gone.Close()
	for server, want := range map[*httptest.Server]string{
		hangs: "the server did not answer within 3s", redirects: "the server answered with the status 302",
		untrusted: "the server's certificate is not trusted", gone: "connection refused",
	} {
		url := config.SecretURL(server.URL + "/hunter2")
		if err := post(t.Context(), url, nil, 3*time.Second); fmt.Sprint(err) != want || strings.Contains(fmt.Sprintf("%+v", url), "hunter2") {
			t.Errorf("got %v, want %s", err, want)
		}
		server.Close()
	}
}
