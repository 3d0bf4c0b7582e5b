package cluster

import (
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsGone reports whether the API server itself has said that the object does not exist. A proxy's error page has not.
func IsGone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// IsRefusal reports whether the API server has decided against a request, so that sending it again would not help.
func IsRefusal(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	// A webhook chooses its own code.
	if strings.Contains(status.Error(), "denied the request") {
		return true
	}
	code := status.Status().Code
	return code == http.StatusBadRequest || code == http.StatusForbidden || code == http.StatusUnprocessableEntity
}

// LacksRight reports whether it is the user's roles that forbid a request.
func LacksRight(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot ")
}
