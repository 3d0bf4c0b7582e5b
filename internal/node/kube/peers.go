package kube

import (
	"context"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/plan"
)

const (
	// Nearly always, one of the first few Nodes will do.
	firstPage, laterPages = 25, 500
	// maxNodeLists is enough to page once through 5,000 Nodes.
	maxNodeLists = 12
)

// FindPeers looks for another Node that could take each of this node's pods. The result is by UID,
// and has the pods that a controller could replace.
func (c *Client) FindPeers(ctx context.Context) (map[string]plan.Peer, error) {
	pods, err := c.listPods(ctx)
	if err != nil {
		return nil, err
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		facts := plan.FactsOf(pod)
		return facts.Controller == "" || facts.DaemonSet || plan.IsFinished(pod) || isMirror(pod)
	})
	peers, bySelector := map[string]plan.Peer{}, map[string][]*corev1.Pod{}
	affinity := c.volumeAffinity(pods)
	for _, pod := range pods {
		peers[string(pod.UID)] = plan.NoPeer
		for _, selector := range nodeSelectorsOf(pod) {
			bySelector[selector] = append(bySelector[selector], pod)
		}
	}
	lacksPeer := func(pod *corev1.Pod) bool { return peers[string(pod.UID)] == plan.NoPeer }

	// The selectors take turns, so that one which matches thousands of Nodes in vain starves no other.
	var queue []metav1.ListOptions
	for _, selector := range slices.Sorted(maps.Keys(bySelector)) {
		queue = append(queue, metav1.ListOptions{LabelSelector: selector, Limit: firstPage})
	}
	for lists := 0; len(queue) > 0 && lists < maxNodeLists; queue = queue[1:] {
		page := queue[0]
		if !slices.ContainsFunc(bySelector[page.LabelSelector], lacksPeer) {
			continue
		}
		lists++
		nodes, err := c.listUncordoned(ctx, page)
		if apierrors.IsForbidden(err) {
			for uid := range peers {
				peers[uid] = plan.PeersHidden
			}
		} else if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			fits := func(node corev1.Node) bool { return plan.IsPeer(&node, pod, affinity[pod]) }
			if lacksPeer(pod) && slices.ContainsFunc(nodes.Items, fits) {
				peers[string(pod.UID)] = plan.PeerFound
			}
		}
		page.Limit, page.Continue = laterPages, nodes.Continue
		if page.Continue != "" {
			queue = append(queue, page)
		}
	}
	return peers, nil
}

func (c *Client) volumeAffinity(pods []*corev1.Pod) map[*corev1.Pod][]corev1.NodeSelector {
	c.looking.Lock()
	defer c.looking.Unlock()
	affinity := map[*corev1.Pod][]corev1.NodeSelector{}
	for _, pod := range pods {
		affinity[pod] = c.factsOf(pod).VolumeAffinity
	}
	return affinity
}

// FindOtherNode looks for any Node that could stand in for this one.
func (c *Client) FindOtherNode(ctx context.Context) (plan.Peer, error) {
	own, err := c.getNode(ctx)
	if err != nil {
		return "", err
	}
	for page := (metav1.ListOptions{Limit: firstPage}); ; {
		nodes, err := c.listUncordoned(ctx, page)
		switch {
		case apierrors.IsForbidden(err):
			return plan.PeersHidden, nil
		case err != nil:
			return "", err
		case slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return plan.StandsIn(&node, own) }):
			return plan.PeerFound, nil
		case nodes.Continue == "":
			return plan.NoPeer, nil
		}
		page.Limit, page.Continue = laterPages, nodes.Continue
	}
}

// listUncordoned makes a consistent read, so that it sees the cordon of a node that began its drain a moment ago.
func (c *Client) listUncordoned(ctx context.Context, page metav1.ListOptions) (nodes corev1.NodeList, err error) {
	err = c.rest.Get().Resource("nodes").Param("fieldSelector", "spec.unschedulable=false").Param("labelSelector", page.LabelSelector).
		Param("limit", strconv.FormatInt(page.Limit, 10)).Param("continue", page.Continue).Do(ctx).Into(&nodes)
	return nodes, err
}

// nodeSelectorsOf returns label selectors that between them match every Node that the pod could run on, and few others.
func nodeSelectorsOf(pod *corev1.Pod) (selectors []string) {
	terms := []corev1.NodeSelectorTerm{{}}
	if required := requiredAffinityOf(pod); required != nil {
		terms = required.NodeSelectorTerms
	}
	for _, term := range terms {
		selector := &metav1.LabelSelector{MatchLabels: pod.Spec.NodeSelector}
		for _, r := range term.MatchExpressions {
			if r.Operator != corev1.NodeSelectorOpGt && r.Operator != corev1.NodeSelectorOpLt {
				selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
					Key: r.Key, Operator: metav1.LabelSelectorOperator(r.Operator), Values: r.Values,
				})
			}
		}
		if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
			selectors = append(selectors, parsed.String())
		}
	}
	return selectors
}

// MayListNodes asks for a Node that cannot exist. That takes the same right as any list, and costs the API server next to nothing.
func (c *Client) MayListNodes(ctx context.Context) (bool, error) {
	err := c.rest.Get().Resource("nodes").Param("fieldSelector", "metadata.name=-").Param("resourceVersion", "0").Do(ctx).Error()
	if apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil, err
}
