package pod

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestHTTPGet(t *testing.T) {
	for name, c := range map[string]struct {
		tls    bool
		scheme corev1.URIScheme
		path   string
		want   []string
		fails  bool
	}{
		"the status is ignored":                {path: "/quit?now=1", want: []string{"/quit?now=1 secret"}},
		"a certificate is not checked":         {tls: true, scheme: "HTTPS", path: "/", want: []string{"/ secret"}},
		"HTTPS falls back, without the secret": {scheme: "HTTPS", path: "/", want: []string{"/ "}},
		"no redirect to another host":          {path: "/away", want: []string{"/away secret"}},
		"ten redirects":                        {path: "/loop", want: slices.Repeat([]string{"/loop secret"}, 10), fails: true},
	} {
		seen := make(chan string, 20)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			seen <- fmt.Sprint(r.URL, " ", r.Header.Get("Authorization"))
			switch r.URL.Path {
			case "/away":
				http.Redirect(w, r, "http://"+strings.Replace(r.Host, "127.0.0.1", "localhost", 1), http.StatusFound)
			case "/loop":
				http.Redirect(w, r, "/loop", http.StatusFound)
			default:
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		if c.tls {
			server.StartTLS()
		} else {
			server.Start()
		}
		host, port, _ := net.SplitHostPort(server.Listener.Addr().String())
		err := httpGet(t.Context(), &corev1.HTTPGetAction{
			Host: host, Port: intstr.Parse(port), Scheme: c.scheme, Path: c.path,
			HTTPHeaders: []corev1.HTTPHeader{{Name: "Authorization", Value: "secret"}},
		})
		server.Close()
		close(seen)
		var got []string
		for request := range seen {
			got = append(got, request)
		}
		if !slices.Equal(got, c.want) || (err != nil) != c.fails {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
