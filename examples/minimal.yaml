apiVersion: membudget.dev/v1alpha1
kind: MemoryGrowthBudget
metadata: {name: checkout}
spec:
  targetRef: {kind: Deployment, name: checkout}
  maxGrowth: 20Mi/h
