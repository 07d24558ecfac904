# A Ray head and GPU workers. DATA is a folder that holds videos/ and gets workspace/.
#   DATA=/srv/study docker compose -f docker/compose.yaml up --detach
#   DATA=/srv/study docker compose -f docker/compose.yaml exec head \
#       pipeline extract --videos videos --features i3d --ray auto
# Whoever reaches Ray's ports can run code, so none is published.

x-node: &node
  build: {context: .., dockerfile: docker/Dockerfile, target: cuda}
  image: untrimmed:cuda
  entrypoint: [ray, start, --block, --disable-usage-stats]
  init: true
  shm_size: 2gb
  volumes:
    - ${DATA:?set DATA to the folder with the videos}:/data
    - weights:/weights
    - home:/home/untrimmed

services:
  head:
    <<: *node
    command: [--head, --port=6379, --include-dashboard=false, --num-cpus=0, --num-gpus=0]
  worker:
    <<: *node
    command: [--address=head:6379]
    depends_on: [head]
    restart: on-failure
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  weights:
  home:
