# Every kind of key that the first release reads.
minGracePeriod: 3s
shutdownGracePeriod: 10m
shutdownGracePeriodCriticalPods: 1m
gracePeriodField: 11
listen: unix:///run/gracebridge/own.sock
liveReload: &enabled yes
inhibit: *enabled
nri: {enabled: false, socket: /run/nri/nri.sock}
phases:
  - name: 1.10
  - name: databases
    reserve: 5m
    match:
      - {namespace: db, selector: "app in (postgres, mysql)", daemonSet: false}
  - name: critical
    reserve: 0
    match: [{minPriority: 2000000000}, {static: true}]
keepRunning: [iscsid.service]
volumeTimeout: 45s
apiServerTimeout: 20s
retention:
  reports: {afterFinished: 48h, maxCount: 7}
kubeconfig: /etc/kubernetes/own.conf
nodeName: 010
metricsAddress: 127.0.0.1:9837
logging: {format: json, level: debug}
