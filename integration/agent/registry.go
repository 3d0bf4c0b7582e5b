package main

import (
	"crypto/sha256"
	"fmt"
	"log"
	"net/http"
	"os"
	"path"
	"strings"
)

// serveImages is the pulling half of a registry, over files that are laid out
// as its URLs are. All repositories share their blobs.
func serveImages() {
	const root = "/srv/registry"
	log.Fatal(http.ListenAndServe("127.0.0.1:5000", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.Contains(r.URL.Path, "/blobs/"), strings.Contains(r.URL.Path, "/manifests/sha256:"):
			serve(w, r, path.Join(root, "blobs", path.Base(r.URL.Path)))
		case r.URL.Path != "/v2/":
			serve(w, r, path.Join(root, path.Clean(r.URL.Path)))
		}
	})))
}

func serve(w http.ResponseWriter, r *http.Request, file string) {
	if strings.Contains(r.URL.Path, "/manifests/") {
		if manifest, err := os.ReadFile(file); err == nil {
			w.Header().Set("Content-Type", "application/vnd.docker.distribution.manifest.v2+json")
			w.Header().Set("Docker-Content-Digest", fmt.Sprintf("sha256:%x", sha256.Sum256(manifest)))
		}
	}
	http.ServeFile(w, r, file)
}
