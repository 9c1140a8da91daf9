import java.nio.charset.StandardCharsets;
import org.springframework.amqp.rabbit.config.RetryInterceptorBuilder;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.retry.RepublishMessageRecoverer;

/** Spring AMQP, republishing what fails in each queue that is named to that name with ".dlq". */
public final class RabbitApp {
    public static void main(String[] queues) {
        var connections = new CachingConnectionFactory("127.0.0.1", Integer.getInteger("port"));
        for (String queue : queues) {
            var recoverer = new RepublishMessageRecoverer(new RabbitTemplate(connections), "", queue + ".dlq");
            var container = new SimpleMessageListenerContainer(connections);
            container.setQueueNames(queue);
            container.setAdviceChain(RetryInterceptorBuilder.stateless()
                    .maxAttempts(2).backOffOptions(10, 1, 10).recoverer(recoverer).build());
            container.setMessageListener(
                    message -> Billing.charge(queue, new String(message.getBody(), StandardCharsets.UTF_8)));
            container.start();
        }
        System.out.println("Application started");
    }
}
