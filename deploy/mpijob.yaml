# A batch job for Kubeflow's MPI Operator. It needs the image of deploy/Dockerfile, and a
# ReadWriteMany claim, spillway-data, with the checkpoint in model/ and the rows in in.jsonl.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: spillway
spec:
  slotsPerWorker: 1 # or its number of GPUs
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    backoffLimit: 0 # the operator would retry every exit status, so the launcher does its own
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: launcher
              image: spillway:0.1.0
              command:
                - bash
                - -c
                - |
                  trap 'kill -USR1 $!; wait $!; exit 75' TERM # drains the job
                  for pause in 0 30 30 60 120 240 300; do # each try resumes the job
                    sleep $pause & wait $!
                    "$@" & wait $!
                    status=$?
                    case $status in
                      0 | 3) exit 0 ;; # the output is whole, and gives each failed row's error
                      2) exit 2 ;;     # refused, as it would be again
                    esac
                  done
                  exit $status
                - launcher
                - mpirun
                - --allow-run-as-root
                - --bind-to
                - none
                - --mca
                - plm_rsh_args
                - -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ConnectionAttempts=10
              args: [spillway, batch, /data/model, --input, /data/in.jsonl, --output, /data/out.jsonl,
                     --offload-dir, /scratch/offload]
    Worker:
      replicas: 4
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: worker
              image: spillway:0.1.0
              # The operator mounts its keys with permissions that StrictModes would reject.
              command: [sh, -c, ssh-keygen -A && exec /usr/sbin/sshd -De -o StrictModes=no]
              readinessProbe:
                tcpSocket: {port: 22}
              resources: # Spillway plans within these
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: scratch, mountPath: /scratch}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: spillway-data}
            - name: scratch
              emptyDir: {}
