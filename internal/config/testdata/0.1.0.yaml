# The keys that were added between the first release and 0.1.0.
lastCall: 5s
latePhase: false
handOver: always
handOverKinds: [CloneSet.apps.kruise.io]
disruptionBudgetWait: 2m
remoteControl: true
notices: aws
noticeEndpoint: http://127.0.0.1:8080
drainOnRebalance: true
approveAzureEvents: true
gcpPreemptionNotice: 2m
platformGracePeriod: 90s
notify: {url: "http://127.0.0.1:8081/hook"}
phases:
  - name: workloads
  - {name: storage, match: [{role: storage}]}
