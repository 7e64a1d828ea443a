# Generated from operator/membudget/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memorygrowthbudgets.membudget.dev
spec:
  group: membudget.dev
  scope: Namespaced
  names:
    kind: MemoryGrowthBudget
    listKind: MemoryGrowthBudgetList
    plural: memorygrowthbudgets
    singular: memorygrowthbudget
    shortNames:
    - mgb
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Target
      type: string
      jsonPath: .spec.targetRef.name
    - name: Budget
      type: string
      jsonPath: .spec.maxGrowth
    - name: Growth
      type: string
      jsonPath: .status.growth
    - name: Time left
      type: string
      jsonPath: .status.timeLeft
    - name: Last action
      type: string
      jsonPath: .status.lastAction
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Gives a workload a memory-growth budget, and says what to do before it runs out.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
            description: membudget.dev/v1alpha1
          kind:
            type: string
            description: MemoryGrowthBudget
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 253
          spec:
            properties:
              maxGrowth:
                description: 'The most sustained growth that is normal for a container: `20Mi/h`, `500Mi/d`, or `1%/h` of
                  its ceiling. Exceeding it is reported, and never restarts a pod by itself.'
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a size or a percentage above zero for a unit of time, such as 20Mi/h, 500Mi/d or 1%/h
                  rule: self.matches(r'^(?:([0-9]+(?:[.][0-9]+)?|[.][0-9]+) ?(B|kB?|[KMGT]i?B?|%) ?/ ?(s|min|m|h|d|w))$')
                    && self.matches(r'^(?:.*[1-9].*)$')
              mode:
                enum:
                - Enforce
                - Observe
                type: string
                default: Enforce
                description: Observe touches nothing, and recommends what Enforce would do.
              suspend:
                default: false
                description: Stops judging and acting until it is false again.
                type: boolean
              warmup:
                default: 10m
                description: Growth this soon after a container starts is not held against it.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 10m, 1h30m or 1d
                  rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$')
              warnBefore:
                default: 3d
                description: How long before the forecast end NearLimit turns True, once the history supports looking so far.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 10m, 1h30m or 1d
                  rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$')
              ceiling:
                maxLength: 40
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a size above zero with its unit, such as 512Mi or 3Gi
                  rule: string(self).matches(r'^(?:([0-9]+(?:[.][0-9]+)?|[.][0-9]+) ?(B|kB?|[KMGT]i?B?)|([1-9][0-9]{6,17}))$')
                    && string(self).matches(r'^(?:.*[1-9].*)$')
                description: The memory to stay under, for containers with no limit or a higher one.
              restart:
                properties:
                  strategy:
                    enum:
                    - Auto
                    - Evict
                    - RollingRestart
                    - Never
                    type: string
                    default: Auto
                    description: Auto surges a lone replica and evicts otherwise. RollingRestart rolls the whole workload
                      where it can be rolled with pods still serving. Never only recommends.
                  leadTime:
                    default: 10m
                    description: The least margin before the forecast end. Noise, doubt and termination grace add to it.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m, 1h30m or 1d
                      rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$')
                  cooldown:
                    default: 1m
                    description: The wait between a replacement turning Ready and the next restart.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m, 1h30m or 1d
                      rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$')
                  maxUnavailable:
                    default: 1
                    description: 'How many pods may be down at once: a number, or a percentage of the replicas, rounded down
                      but at least 1. No more than 50 are evicted together.'
                    maxLength: 40
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of pods from 1 up, or a percentage such as 10%
                      rule: string(self).matches(r'^(?:[1-9][0-9]{0,5}|([1-9][0-9]?|100)%)$')
                  maxPerPodPerDay:
                    default: 24
                    description: Times the replica count, the most restarts in any 24 hours. Then the budget stops and says
                      so.
                    maximum: 100000
                    minimum: 1
                    type: integer
                    format: int64
                  preferredWindows:
                    description: A restart is brought forward into the last of these before the forecast end. A pod that would
                      die before any window is still restarted.
                    items:
                      properties:
                        schedule:
                          description: When the window opens, as a cron line of five fields.
                          maxLength: 120
                          minLength: 1
                          type: string
                        duration:
                          description: How long it stays open.
                          maxLength: 40
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration above zero, such as 90s, 10m, 1h30m or 1d
                            rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$') && self.matches(r'^(?:.*[1-9].*)$')
                        timeZone:
                          default: UTC
                          description: The IANA time zone of the schedule.
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - schedule
                      - duration
                      type: object
                    maxItems: 16
                    type: array
                type: object
                description: How pods that are about to run out are restarted.
                default: {}
              containerOverrides:
                description: Other terms for single containers. Every other container, sidecars too, is still judged.
                items:
                  properties:
                    name:
                      description: The container's name.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be a name of lower-case letters, digits and hyphens, such as app
                        rule: self.matches(r'^(?:[a-z0-9]([-a-z0-9]*[a-z0-9])?)$')
                    ignore:
                      default: false
                      description: Leave this container unjudged.
                      type: boolean
                    maxGrowth:
                      maxLength: 40
                      type: string
                      x-kubernetes-validations:
                      - message: must be a size or a percentage above zero for a unit of time, such as 20Mi/h, 500Mi/d or
                          1%/h
                        rule: self.matches(r'^(?:([0-9]+(?:[.][0-9]+)?|[.][0-9]+) ?(B|kB?|[KMGT]i?B?|%) ?/ ?(s|min|m|h|d|w))$')
                          && self.matches(r'^(?:.*[1-9].*)$')
                      description: Replaces the budget's `maxGrowth`.
                    ceiling:
                      maxLength: 40
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a size above zero with its unit, such as 512Mi or 3Gi
                        rule: string(self).matches(r'^(?:([0-9]+(?:[.][0-9]+)?|[.][0-9]+) ?(B|kB?|[KMGT]i?B?)|([1-9][0-9]{6,17}))$')
                          && string(self).matches(r'^(?:.*[1-9].*)$')
                      description: Replaces the budget's `ceiling`. A named metric is judged against this alone.
                    metric:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be a name of letters, digits, hyphens and underscores
                        rule: self.matches(r'^(?:[A-Za-z0-9][-_A-Za-z0-9]*)$')
                      description: '`rss`, `workingSet`, or a metric that the administrator has named. By default, the memory
                        that the kernel can''t give back.'
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              resize:
                properties:
                  maxLimit:
                    description: The highest memory limit that a container may be given.
                    maxLength: 40
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size above zero with its unit, such as 512Mi or 3Gi
                      rule: string(self).matches(r'^(?:([0-9]+(?:[.][0-9]+)?|[.][0-9]+) ?(B|kB?|[KMGT]i?B?)|([1-9][0-9]{6,17}))$')
                        && string(self).matches(r'^(?:.*[1-9].*)$')
                required:
                - maxLimit
                type: object
                description: Allows raising a pod's limit in place while its eviction is refused.
              notify:
                description: Channels that the administrator has named. Default channels hear of every budget anyway.
                items:
                  maxLength: 63
                  type: string
                  x-kubernetes-validations:
                  - message: must be a name of letters, digits, hyphens and underscores
                    rule: self.matches(r'^(?:[A-Za-z0-9][-_A-Za-z0-9]*)$')
                maxItems: 8
                type: array
              rollback:
                properties:
                  container:
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: must be a name of lower-case letters, digits and hyphens, such as app
                      rule: self.matches(r'^(?:[a-z0-9]([-a-z0-9]*[a-z0-9])?)$')
                    description: The container whose image is rolled back. By default, the pod's default container.
                  method:
                    enum:
                    - Auto
                    - Template
                    - Admission
                    type: string
                    default: Auto
                    description: Template changes the workload's image. Admission swaps it as pods are created, and leaves
                      the template as Git has it. Auto picks Admission where a template change would not last.
                  within:
                    default: 24h
                    description: With more time left than this, a rollback is only recommended.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero, such as 90s, 10m, 1h30m or 1d
                      rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$') && self.matches(r'^(?:.*[1-9].*)$')
                  provenAfter:
                    default: 24h
                    description: How long a digest must run within budget to count as good.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero, such as 90s, 10m, 1h30m or 1d
                      rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$') && self.matches(r'^(?:.*[1-9].*)$')
                  maxAge:
                    default: 14d
                    description: A digest that neither ran nor was named this recently is only recommended.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero, such as 90s, 10m, 1h30m or 1d
                      rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$') && self.matches(r'^(?:.*[1-9].*)$')
                  timeout:
                    default: 10m
                    description: With no new Ready pod for this long, the rollback is undone.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero, such as 90s, 10m, 1h30m or 1d
                      rule: self.matches(r'^(?:(?:[0-9]{1,6}(?:[.][0-9]+)?(?:s|min|m|h|d|w) ?)+)$') && self.matches(r'^(?:.*[1-9].*)$')
                  allowDowntime:
                    default: false
                    description: Lets a rollback stop the last serving pod before the old image has started.
                    type: boolean
                  to:
                    description: A digest, `repository[:tag]@digest` in the running image's repository, or LastGood.
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be LastGood, a whole digest (sha256: and 64 hex digits) or repository@digest; a tag can
                        move, so it is no pin'
                      rule: self.matches(r'^(?:LastGood|([A-Za-z0-9][-_./:A-Za-z0-9]*@)?sha256:[0-9a-f]{64})$')
                required:
                - to
                type: object
                description: Allows returning a leaking release to an earlier image.
              targetRef:
                properties:
                  apiVersion:
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be an API group and version, such as apps/v1
                      rule: self.matches(r'^(?:([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?v[0-9][a-z0-9]*)$')
                    description: Needed only for a custom controller, which must have a `scale` subresource with a selector.
                  kind:
                    description: Deployment, StatefulSet, DaemonSet, ReplicaSet, Rollout, or a custom controller's kind.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: must be a kind as manifests spell it, such as Deployment
                      rule: self.matches(r'^(?:[A-Z][A-Za-z0-9]*)$')
                  name:
                    description: The workload's name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object in this namespace, such as checkout
                      rule: self.matches(r'^(?:[a-z0-9]([-.a-z0-9]*[a-z0-9])?)$')
                required:
                - kind
                - name
                type: object
                description: The workload, in the budget's own namespace.
            required:
            - maxGrowth
            - targetRef
            type: object
            description: What is asked for.
          status:
            properties:
              observedGeneration:
                default: -1
                description: The generation of the spec that was last judged.
                type: integer
                format: int64
              target:
                type: string
                description: The workload that this status is about, as kind/name.
              growth:
                type: string
                description: The growth of the worst container, or in one word why it is not known.
              timeLeft:
                type: string
                description: Roughly how long the worst container had left when the status was written.
              end:
                format: date-time
                type: string
                description: When the worst container is forecast to reach its ceiling.
              nextRestart:
                format: date-time
                type: string
                description: When the next restart is due, by the present forecast.
              lastAction:
                type: string
                description: The latest action and its time.
              conditions:
                description: Ready, MetricsAvailable, OverBudget, NearLimit, Remediating, and Stalled when the spec must change.
                items:
                  properties:
                    type:
                      enum:
                      - Ready
                      - MetricsAvailable
                      - OverBudget
                      - NearLimit
                      - Remediating
                      - Stalled
                      type: string
                      description: What the condition is about.
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                      description: Unknown where there is no data to tell.
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause and the cure, in a sentence.
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When `status` last changed.
                    observedGeneration:
                      description: The generation of the spec that was judged.
                      type: integer
                      format: int64
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              containers:
                description: One entry for each container name, up to 32.
                items:
                  properties:
                    name:
                      description: The container's name.
                      type: string
                    worst:
                      description: Its figures in the pod nearest its end, or else in the fastest-growing one.
                      properties:
                        pod:
                          description: That pod.
                          type: string
                        started:
                          format: date-time
                          type: string
                          description: When the container started.
                        memory:
                          description: The memory that is judged, in bytes.
                          type: integer
                          format: int64
                        ceiling:
                          type: integer
                          description: What it must stay under, in bytes.
                          format: int64
                        growth:
                          type: number
                          description: Its sustained growth, in bytes a second.
                        budget:
                          type: number
                          description: The growth that it is allowed, in bytes a second.
                        growing:
                          type: string
                          description: 'What grows: heap, tmpfs, kernel, or cache where page cache and tmpfs can''t be told
                            apart.'
                        measure:
                          description: 'Which memory is judged: unreclaimable, workingSet, rss, or a named metric.'
                          type: string
                        end:
                          format: date-time
                          type: string
                          description: When its peaks are forecast to reach the ceiling.
                      required:
                      - pod
                      - started
                      - memory
                      - measure
                      type: object
                    overBudget:
                      properties:
                        since:
                          format: date-time
                          type: string
                          description: When the container went over budget.
                        noticedAfterSeconds:
                          description: How old it then was.
                          type: integer
                          format: int64
                        recoversAt:
                          format: date-time
                          type: string
                          description: When its replacements will have stayed within budget long enough to call it recovered.
                      required:
                      - since
                      - noticedAfterSeconds
                      type: object
                      description: Present from BudgetExceeded until BudgetRecovered.
                    lessons:
                      properties:
                        lastKill:
                          format: date-time
                          type: string
                          description: The latest OOM kill that was reported.
                        extraLeadSeconds:
                          default: 0
                          description: Added to `leadTime`, since a kill came sooner than forecast.
                          type: integer
                          format: int64
                        killedByKernelMemory:
                          default: false
                          description: Kernel memory has killed it, so such growth is no mere cache.
                          type: boolean
                        restartedAt:
                          format: date-time
                          type: string
                          description: When it was last restarted for growth.
                        restartedFrom:
                          type: integer
                          description: Its memory then, in bytes, to tell whether restarts free any.
                          format: int64
                      type: object
                      description: What kills and restarts have shown, since the image last changed.
                    digests:
                      description: Up to 6 digests that it has run, oldest first.
                      items:
                        properties:
                          digest:
                            description: The manifest digest.
                            type: string
                          repository:
                            description: The repository that the pod's spec named.
                            type: string
                          firstSeen:
                            format: date-time
                            type: string
                            description: When it began to run.
                          lastSeen:
                            format: date-time
                            type: string
                            description: When it stopped running. Absent while it runs.
                          growth:
                            type: number
                            description: Its fastest container's growth when last judged, in bytes a second.
                          wellSince:
                            format: date-time
                            type: string
                            description: The start of its present stretch within budget.
                          wellSeconds:
                            default: 0
                            description: Its longest stretch within budget.
                            type: integer
                            format: int64
                          exceededAt:
                            format: date-time
                            type: string
                            description: When it went over budget. Absent once it has recovered.
                          ranOut:
                            enum:
                            - Restarted
                            - Killed
                            type: string
                            description: It was restarted or killed for growth, so it is no longer good.
                        required:
                        - digest
                        - repository
                        - firstSeen
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                type: array
              actions:
                description: The last 10 actions, oldest first.
                items:
                  properties:
                    time:
                      format: date-time
                      type: string
                      description: When it happened.
                    verb:
                      enum:
                      - Evict
                      - RollingRestart
                      - Resize
                      - Rollback
                      type: string
                      description: What was done.
                    container:
                      description: The container that gave cause.
                      type: string
                    pod:
                      type: string
                      description: The pod, unless it was a rollback.
                    message:
                      description: Why, and with what result.
                      type: string
                  required:
                  - time
                  - verb
                  - container
                  - message
                  type: object
                type: array
              inProgress:
                description: Restarts and resizes that were decided and are not done.
                items:
                  properties:
                    id:
                      description: Names the action. A rolling restart puts it on the pod template.
                      type: string
                    verb:
                      enum:
                      - Evict
                      - RollingRestart
                      - Resize
                      - Rollback
                      type: string
                      description: What is done to the pod.
                    step:
                      enum:
                      - Pending
                      - Replacing
                      - Retracting
                      - Withdrawing
                      type: string
                      default: Pending
                      description: Pending until the act is seen to have happened, then Replacing. Retracting while a surge
                        that can't happen is taken back. Withdrawing while an act that is no longer called for may yet prove
                        to have happened.
                    since:
                      format: date-time
                      type: string
                      description: When this step began.
                    decided:
                      format: date-time
                      type: string
                      description: When the action was decided.
                    pod:
                      description: The pod's name.
                      type: string
                    podUid:
                      description: The pod's UID, the precondition of the act.
                      type: string
                    container:
                      description: The container that gave cause.
                      type: string
                    why:
                      description: The cause.
                      type: string
                    forRollback:
                      default: false
                      description: The pod is replaced for its image, not for its memory.
                      type: boolean
                    awaits:
                      default: 0
                      description: How many pods must be available for the replacement to be done.
                      type: integer
                      format: int64
                    previousRestart:
                      type: string
                      description: The template's restart annotation before this one.
                    limit:
                      type: integer
                      description: The memory limit asked for in place, in bytes.
                      format: int64
                    refusal:
                      type: string
                      description: Why the API server last refused the act.
                  required:
                  - id
                  - verb
                  - since
                  - decided
                  - pod
                  - podUid
                  - container
                  - why
                  type: object
                type: array
              restarts:
                description: The last day's restarts by the hour, for `maxPerPodPerDay`.
                items:
                  properties:
                    hour:
                      format: date-time
                      type: string
                      description: The start of the hour.
                    count:
                      description: The restarts decided in it.
                      type: integer
                      format: int64
                  required:
                  - hour
                  - count
                  type: object
                type: array
              settledAt:
                format: date-time
                type: string
                description: When the last replacement was done. The cooldown counts from here.
              replacementSeconds:
                type: integer
                description: How long it took, for planning the queue.
                format: int64
              pin:
                properties:
                  digest:
                    description: The digest.
                    type: string
                  since:
                    format: date-time
                    type: string
                    description: When the spec first named it.
                required:
                - digest
                - since
                type: object
                description: The digest in `rollback.to`, for `maxAge`.
              rollback:
                properties:
                  id:
                    description: Names the rollback, in the change cause and for `membudget release`.
                    type: string
                  phase:
                    enum:
                    - Starting
                    - Progressing
                    - Succeeded
                    - Ineffective
                    - Undoing
                    - Releasing
                    - Failed
                    - Reverted
                    - Ended
                    type: string
                    description: Where it stands.
                  since:
                    format: date-time
                    type: string
                    description: When it entered this phase or last gained a Ready pod.
                  method:
                    enum:
                    - Auto
                    - Template
                    - Admission
                    type: string
                    description: Template or Admission.
                  container:
                    description: The container that gave cause.
                    type: string
                  containers:
                    description: Every container of the template that ran the same image.
                    items:
                      type: string
                    type: array
                  ownerImage:
                    description: The image as the workload's owner wrote it, which an undo or a release puts back.
                    type: string
                  replaces:
                    description: The template's image when the rollback was decided.
                    type: string
                  fromDigest:
                    description: The digest that leaked.
                    type: string
                  toImage:
                    description: The image, by digest, that replaces it.
                    type: string
                  why:
                    description: The cause, or after a failure, what went wrong.
                    type: string
                  previousChangeCause:
                    type: string
                    description: The workload's change cause before the rollback.
                  readyPods:
                    default: 0
                    description: The most pods that have been Ready on the old image.
                    type: integer
                    format: int64
                  replacedPods:
                    default: 0
                    description: How many pods were restarted in this phase so that admission would see them.
                    type: integer
                    format: int64
                  refusal:
                    type: string
                    description: Why the API server last refused a step.
                required:
                - id
                - phase
                - since
                - method
                - container
                - containers
                - ownerImage
                - replaces
                - fromDigest
                - toImage
                - why
                type: object
                description: The latest rollback.
              hold:
                description: The swap that the admission policy makes in this workload's new pods.
                properties:
                  kind:
                    description: The workload's kind.
                    type: string
                  name:
                    description: The workload's name.
                    type: string
                  image:
                    description: The exact image that is swapped.
                    type: string
                  repository:
                    description: The start of `image`, up to its tag or digest. The replacement is `repository@digest`.
                    type: string
                  digest:
                    description: The digest that is swapped in.
                    type: string
                required:
                - kind
                - name
                - image
                - repository
                - digest
                type: object
              attempts:
                description: The last 8 rollbacks that have ended, so that none is tried twice.
                items:
                  properties:
                    fromDigest:
                      description: The digest that leaked.
                      type: string
                    toDigest:
                      description: The digest that replaced it.
                      type: string
                    method:
                      enum:
                      - Auto
                      - Template
                      - Admission
                      type: string
                      description: Template or Admission.
                    outcome:
                      enum:
                      - Starting
                      - Progressing
                      - Succeeded
                      - Ineffective
                      - Undoing
                      - Releasing
                      - Failed
                      - Reverted
                      - Ended
                      type: string
                      description: How it ended.
                  required:
                  - fromDigest
                  - toDigest
                  - method
                  - outcome
                  type: object
                type: array
              announced:
                description: Lasting states that have had their Event.
                items:
                  type: string
                type: array
              notifications:
                properties:
                  outbox:
                    description: Up to 20 notices that a channel has yet to take, oldest first.
                    items:
                      properties:
                        notice:
                          properties:
                            id:
                              description: The same for every delivery of this notice.
                              type: string
                            time:
                              format: date-time
                              type: string
                              description: When it was decided.
                            reason:
                              enum:
                              - BudgetExceeded
                              - BudgetRecovered
                              - LimitApproaching
                              - PodRestarted
                              - PodResized
                              - RestartRecommended
                              - RestartIneffective
                              - RollbackStarted
                              - RollbackSucceeded
                              - RollbackFailed
                              - RollbackReverted
                              - RollbackIneffective
                              - RollbackEnded
                              - RollbackRecommended
                              - RemediationBlocked
                              - OOMKillNotPrevented
                              - MetricsUnavailable
                              - MetricsRecovered
                              type: string
                              description: The Event's reason.
                            message:
                              description: The measurement, the threshold, and what was done or happens next.
                              type: string
                            container:
                              type: string
                              description: The container concerned.
                            pod:
                              type: string
                              description: The pod concerned.
                            growth:
                              type: string
                              description: The container's growth.
                            budget:
                              type: string
                              description: The growth that it is allowed.
                            timeLeft:
                              type: string
                              description: The time to its forecast end.
                            digest:
                              type: string
                              description: The digest that it runs.
                          required:
                          - id
                          - time
                          - reason
                          - message
                          type: object
                          description: What is to be said.
                        channels:
                          description: The channels that have yet to take it.
                          items:
                            type: string
                          type: array
                        summarises:
                          type: integer
                          description: How many repeats it stands for, if it is a summary.
                          format: int64
                      required:
                      - notice
                      - channels
                      type: object
                    type: array
                  failing:
                    description: Channels that have failed, and have taken none of this budget's notices since.
                    items:
                      properties:
                        name:
                          description: The channel's name.
                          type: string
                        since:
                          format: date-time
                          type: string
                          description: When it was first seen to fail.
                        cause:
                          description: What went wrong.
                          type: string
                        noted:
                          format: date-time
                          type: string
                          description: When the cause was noted. Another takes its place no sooner than 10 minutes later.
                        dropped:
                          default: 0
                          description: How many notices it has missed for good.
                          type: integer
                          format: int64
                      required:
                      - name
                      - since
                      - cause
                      - noted
                      type: object
                    type: array
                  repeats:
                    description: Up to 8 kinds of notice whose repeats are held back for a summary.
                    items:
                      properties:
                        latest:
                          properties:
                            id:
                              description: The same for every delivery of this notice.
                              type: string
                            time:
                              format: date-time
                              type: string
                              description: When it was decided.
                            reason:
                              enum:
                              - BudgetExceeded
                              - BudgetRecovered
                              - LimitApproaching
                              - PodRestarted
                              - PodResized
                              - RestartRecommended
                              - RestartIneffective
                              - RollbackStarted
                              - RollbackSucceeded
                              - RollbackFailed
                              - RollbackReverted
                              - RollbackIneffective
                              - RollbackEnded
                              - RollbackRecommended
                              - RemediationBlocked
                              - OOMKillNotPrevented
                              - MetricsUnavailable
                              - MetricsRecovered
                              type: string
                              description: The Event's reason.
                            message:
                              description: The measurement, the threshold, and what was done or happens next.
                              type: string
                            container:
                              type: string
                              description: The container concerned.
                            pod:
                              type: string
                              description: The pod concerned.
                            growth:
                              type: string
                              description: The container's growth.
                            budget:
                              type: string
                              description: The growth that it is allowed.
                            timeLeft:
                              type: string
                              description: The time to its forecast end.
                            digest:
                              type: string
                              description: The digest that it runs.
                          required:
                          - id
                          - time
                          - reason
                          - message
                          type: object
                          description: The latest notice of this reason about this container.
                        since:
                          format: date-time
                          type: string
                          description: When the channels last heard of it.
                        count:
                          default: 0
                          description: How many have come since then.
                          type: integer
                          format: int64
                        summarised:
                          default: false
                          description: There has been a summary, so the next comes after a day instead of an hour.
                          type: boolean
                      required:
                      - latest
                      - since
                      type: object
                    type: array
                type: object
                description: The state of delivery to channels.
            type: object
            description: What the operator has found and done.
            default: {}
