package kube

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/plan"
)

// apiServersInterval is how often the API servers' addresses are read again.
const apiServersInterval = 5 * time.Minute

// factsOf adds what lookUp has learned to what a pod says of itself.
func (c *Client) factsOf(pod *corev1.Pod) plan.Facts {
	facts := plan.FactsOf(pod)
	facts.Pin, facts.BesideOnlyAPIServer = pinOf(pod, c.node, c.volumes[string(pod.UID)]), c.onlyAPIServer
	facts.ReadsWarning = len(warningFilesOf(pod)) > 0
	for _, volume := range c.volumes[string(pod.UID)] {
		if volume.Claim != "" {
			facts.Claims = append(facts.Claims, volume.Claim)
		}
		if volume.Affinity != nil && !volume.Local {
			facts.VolumeAffinity = append(facts.VolumeAffinity, *volume.Affinity)
		}
	}
	return facts
}

// pinOf takes the volumes of the pod's claims, which are nil if they have not been read.
func pinOf(pod *corev1.Pod, node string, volumes []Volume) plan.Pin {
	switch {
	case slices.ContainsFunc(pod.ManagedFields, setsNodeName):
		return plan.NamesNode
	case slices.ContainsFunc(pod.Spec.Tolerations, toleratesCordon):
		return plan.ToleratesCordon
	case pod.Spec.NodeSelector[corev1.LabelHostname] != "" || selectsOnly(requiredAffinityOf(pod), node):
		return plan.SelectsNode
	case slices.ContainsFunc(volumes, func(v Volume) bool { return v.Local }):
		return plan.LocalVolume
	case volumes == nil && len(claimsOf(pod)) > 0:
		return plan.UnknownVolumes
	default:
		return ""
	}
}

func requiredAffinityOf(pod *corev1.Pod) *corev1.NodeSelector {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// setsNodeName is true only of a pod's creator. The scheduler's binding is not recorded.
func setsNodeName(entry metav1.ManagedFieldsEntry) bool { return fieldsOf(entry).Spec.NodeName != nil }

func toleratesCordon(t corev1.Toleration) bool {
	hasEffect := t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule
	hasKey := t.Key == "" || t.Key == corev1.TaintNodeUnschedulable
	hasValue := t.Operator == corev1.TolerationOpExists || t.Value == ""
	return hasEffect && hasKey && hasValue
}

// selectsOnly reports whether each of the selector's terms names one node. Drivers of local
// storage have labels of their own for that, whose value is the node's name.
func selectsOnly(selector *corev1.NodeSelector, node string) bool {
	namesOne := func(r corev1.NodeSelectorRequirement) bool {
		return r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 && (r.Key == corev1.LabelHostname || r.Values[0] == node)
	}
	return selector != nil && !slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), namesOne)
	})
}

// claimsOf leaves out ephemeral volumes, as a replacement gets new ones.
func claimsOf(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// lookUp reads what the pods' facts depend on and has not been read yet: their volumes,
// and where the API servers are. What the API server refuses to say stays unknown.
func (c *Client) lookUp(ctx context.Context, node *corev1.Node, pods []*corev1.Pod) error {
	if time.Since(c.apiServersRead) > apiServersInterval {
		var servers corev1.Endpoints //nolint:staticcheck // A node may not read EndpointSlices.
		err := c.rest.Get().Namespace(metav1.NamespaceDefault).Resource("endpoints").Name("kubernetes").Do(ctx).Into(&servers)
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return err
		}
		var addresses []string
		for _, subset := range servers.Subsets {
			for _, address := range subset.Addresses {
				addresses = append(addresses, address.IP)
			}
		}
		c.onlyAPIServer, c.apiServersRead = hasOnlyAPIServer(node, pods, addresses), time.Now()
	}

	present := map[string]bool{}
	for _, pod := range pods {
		uid := string(pod.UID)
		present[uid] = true
		if c.volumes[uid] != nil || plan.IsFinished(pod) {
			continue
		}
		if volumes, err := c.readVolumes(ctx, pod); err != nil && !Refused(err) {
			return err
		} else if volumes != nil {
			c.volumes[uid] = volumes
		}
	}
	maps.DeleteFunc(c.volumes, func(uid string, _ []Volume) bool { return !present[uid] })
	return nil
}

// hasOnlyAPIServer takes the addresses that the cluster's API servers advertise.
func hasOnlyAPIServer(node *corev1.Node, pods []*corev1.Pod, servers []string) bool {
	elsewhere := slices.DeleteFunc(slices.Clone(servers), func(server string) bool {
		return slices.ContainsFunc(node.Status.Addresses, func(own corev1.NodeAddress) bool { return own.Address == server })
	})
	// An API server may advertise an address that the Node does not list.
	runsOne := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return isMirror(pod) && pod.Labels["component"] == "kube-apiserver"
	})
	allHere := len(servers) > 0 && len(elsewhere) == 0
	return allHere || runsOne && len(servers) <= 1
}

// readVolumes returns nil if the pod has no claim, or one that is not bound yet.
func (c *Client) readVolumes(ctx context.Context, pod *corev1.Pod) (volumes []Volume, _ error) {
	for _, name := range claimsOf(pod) {
		var claim corev1.PersistentVolumeClaim
		var pv corev1.PersistentVolume
		err := c.rest.Get().Namespace(pod.Namespace).Resource("persistentvolumeclaims").Name(name).Do(ctx).Into(&claim)
		if err != nil || claim.Spec.VolumeName == "" {
			return nil, err
		}
		if err := c.rest.Get().Resource("persistentvolumes").Name(claim.Spec.VolumeName).Do(ctx).Into(&pv); err != nil {
			return nil, err
		}
		volume := Volume{Name: pv.Name, Attachment: attachmentOf(pv.Spec.PersistentVolumeSource)}
		if pv.Spec.NodeAffinity != nil {
			volume.Affinity = pv.Spec.NodeAffinity.Required
		}
		volume.Local = pv.Spec.HostPath != nil || selectsOnly(volume.Affinity, c.node)
		if modes := pv.Spec.AccessModes; !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
			volume.Claim = pod.Namespace + "/" + name
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}
