// Package fakecloud is a small stand-in for the clouds' metadata services.
package fakecloud

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"
	"time"
)

// The files that hold a notice, below the directory that Handler serves.
const (
	AWSSpot         = "latest/meta-data/spot/instance-action"
	GooglePreempted = "computeMetadata/v1/instance/preempted"
	AzureEvents     = "metadata/scheduledevents"
	// Posted has the body of the latest POST.
	Posted = "posted"
)

// Idle returns the files of a preemptible machine, named vm, that has had no notice in any cloud.
func Idle() map[string]string {
	return map[string]string{
		"latest/meta-data/instance-life-cycle":                "spot",
		"latest/meta-data/autoscaling/target-lifecycle-state": "InService",
		"latest/meta-data/events/maintenance/scheduled":       "[]",

		GooglePreempted: "FALSE",
		"computeMetadata/v1/instance/maintenance-event":              "NONE",
		"computeMetadata/v1/instance/upcoming-maintenance":           "NONE",
		"computeMetadata/v1/instance/scheduling/preemptible":         "TRUE",
		"computeMetadata/v1/instance/scheduling/on-host-maintenance": "TERMINATE",

		AzureEvents:                          `{"DocumentIncarnation": 1, "Events": []}`,
		"metadata/instance/compute/name":     "vm",
		"metadata/instance/compute/priority": "Spot",
	}
}

// AzureEvent returns the content of AzureEvents for one scheduled event of the machine.
func AzureEvent(kind string, notBefore time.Time) string {
	return fmt.Sprintf(`{"Events": [{"EventId": "event-1", "EventType": %q, "EventStatus": "Scheduled", "Resources": ["vm"], "NotBefore": %q}]}`,
		kind, notBefore.UTC().Format(http.TimeFormat))
}

// Handler answers with the file that has the request's path, if the request has the header that its cloud demands.
func Handler(dir string) http.HandlerFunc {
	const ttl = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	return func(w http.ResponseWriter, r *http.Request) {
		lacks := func(prefix, header, value string) bool {
			return strings.HasPrefix(r.URL.Path, prefix) && r.Header.Get(header) != value
		}
		switch content, err := os.ReadFile(path.Join(dir, path.Clean(r.URL.Path))); {
		case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token":
			w.Header().Set(ttl, r.Header.Get(ttl))
			fmt.Fprint(w, "token")
		case lacks("/latest/", "X-Aws-Ec2-Metadata-Token", "token"), lacks("/computeMetadata/", "Metadata-Flavor", "Google"), lacks("/metadata/", "Metadata", "true"):
			http.Error(w, "a header is missing", http.StatusUnauthorized)
		case err != nil:
			http.NotFound(w, r)
		case r.Method == http.MethodPost:
			body, _ := io.ReadAll(r.Body)
			_ = os.WriteFile(path.Join(dir, Posted), body, 0o644)
		default:
			_, _ = w.Write(content)
		}
	}
}
