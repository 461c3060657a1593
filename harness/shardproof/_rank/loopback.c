/* Preloaded into ranks whose servers would listen on every address. They get loopback instead. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>

int bind(int socket, __CONST_SOCKADDR_ARG given, socklen_t length) {
    __typeof__(bind) *real = dlsym(RTLD_NEXT, "bind");
    if (given.__sockaddr__->sa_family == AF_INET) {
        struct sockaddr_in address = *given.__sockaddr_in__;
        if (address.sin_addr.s_addr == htonl(INADDR_ANY))
            address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return real(socket, &address, length);
    }
    if (given.__sockaddr__->sa_family == AF_INET6) {
        struct sockaddr_in6 address = *given.__sockaddr_in6__;
        const struct in6_addr *host = &address.sin6_addr;
        if (IN6_IS_ADDR_UNSPECIFIED(host) || (IN6_IS_ADDR_V4MAPPED(host) && !host->s6_addr32[3]))
            inet_pton(AF_INET6, "::ffff:127.0.0.1", &address.sin6_addr);
        return real(socket, &address, length);
    }
    return real(socket, given, length);
}
